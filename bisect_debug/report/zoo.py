"""A triage for the terminal, a pull request and a CI server."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from ..records import Triage
from . import terminal, words

ORDER = ("new", "changed", "error", "fixed", "known", "match")
MARKDOWN_ROWS = 100  # a pull request's comment has a limit on its size


def headline(triage: Triage) -> str:
    if triage.error:
        return f"Cannot tell. {triage.error}"
    counts = Counter(model.status for model in triage.models)
    wrong = sum(model.report.verdict == "diverged" for model in triage.models)
    tally = ", ".join(f"{counts[s]} {'not checked' if s == 'error' else s}" for s in ORDER if counts[s])  # type: ignore[index]
    causes = f" Diverged: {words.count(wrong, 'model')}, {words.count(len(triage.causes), 'cause')}." if wrong else ""
    return f"{words.count(len(triage.models), 'model')}: {tally}.{causes}"


def notable(triage: Triage) -> list[tuple[str, str, str]]:
    """Status, name and verdict of each model that does not simply match, regressions first."""
    models = sorted((model for model in triage.models if model.status != "match"), key=lambda m: ORDER.index(m.status))
    return [(model.status, model.name, " ".join(words.headline(model.report).split("\n"))) for model in models]


def lines(triage: Triage) -> Iterator[terminal.Line]:
    for number, cause in enumerate(triage.causes, 1):
        yield terminal.line(
            f"{number}. {words.cause(cause.finding)}, in {words.count(len(cause.models), 'model')}", "bold"
        )
        example = f"{cause.example}: {words.listing(cause.finding.nodes)}"
        yield from terminal.table([("smallest", example), ("models", words.listing(cause.models, 10))], indent=3)
    yield from [terminal.line()] * bool(triage.causes)
    rows = [(status, f"{name}: {text}") for status, name, text in notable(triage) if status != "known"]
    rows += [("note", note) for note in triage.notes]
    yield from (terminal.line(f"{status:<10} {text}") for status, text in rows)
    yield from [terminal.line()] * bool(rows)
    yield terminal.line(headline(triage), terminal.STYLES[triage.verdict])


def markdown(triage: Triage) -> str:
    def table(heads: tuple[str, ...], rows: list[tuple[str, ...]]) -> list[str]:
        cells = [heads, ("---",) * len(heads), *(tuple(map(_escaped, row)) for row in rows[:MARKDOWN_ROWS])]
        more = [f"\nAnd {len(rows) - MARKDOWN_ROWS} more."] * (len(rows) > MARKDOWN_ROWS)
        return ["", *(f"| {' | '.join(row)} |" for row in cells), *more] if rows else []

    causes = [
        (words.cause(cause.finding), str(len(cause.models)), cause.example, words.listing(cause.finding.nodes))
        for cause in triage.causes
    ]
    parts = [f"### {_escaped(headline(triage))}"]
    parts += table(("Cause", "Models", "Smallest example", "Nodes"), list(causes))
    parts += table(("Status", "Model", "Result"), list(notable(triage)))
    return "\n".join([*parts, *(f"\n{_escaped(note)}" for note in triage.notes)]) + "\n"


def junit(triage: Triage) -> str:
    """A known fault is skipped, not passed; a model that could not be checked is an error."""
    suite = ElementTree.Element("testsuite", name="bisect_debug", tests=str(len(triage.models) or 1))
    tags = {"new": "failure", "changed": "failure", "known": "skipped", "error": "error"}
    for model in triage.models:
        report = model.report
        case = ElementTree.SubElement(
            suite, "testcase", classname="triage", name=words.inert(model.name), time=str(report.seconds)
        )
        if model.status in tags:
            message = words.inert(f"{model.status}: {words.headline(report)}")
            result = ElementTree.SubElement(case, tags[model.status], message=message)
            result.text = terminal.as_text(terminal.report_lines(report))
    if triage.error:
        case = ElementTree.SubElement(suite, "testcase", classname="triage", name="triage")
        ElementTree.SubElement(case, "error", message=words.inert(triage.error))
    for tag, total in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"*/{tag}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _escaped(text: str) -> str:
    """As entities: a backslash does not stop a forge from making a mention or a link."""
    return re.sub(
        r"[\\`*_\[\]<>|&~$!#]|@|:(?=\S)|(?<=www)\.",
        lambda match: f"&#{ord(match[0])};" + "&#8203;" * (match[0] in "@#:."),
        words.inert(text),
    )
