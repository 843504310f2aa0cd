"""A report's content as rows of a heading and a text, for the terminal and the page alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ..records import Contribution, Finding, NodeDetail, Repair, Report
from . import words
from .words import difference, failure, listing, measure, mebibytes, share, value, worst

Rows = list[tuple[str, str]]
MOST_ROWS = 12


def signature(node: NodeDetail) -> str:
    attributes = "".join(f" {name}={text}" for name, text in node.attributes.items())
    operands, results = (", ".join(kind for _, kind in side) for side in (node.inputs, node.outputs))
    return f"{node.op_type}{attributes} ({operands}) -> {results}"


def detailed(finding: Finding) -> Sequence[NodeDetail]:
    """Their labels without the prefix that all share."""
    shown = finding.details[:1] if finding.kind == "unsupported" else finding.details
    return [replace(node, label=_folded(finding, node.label)) for node in shown if node.label not in finding.carriers]


def _folded(finding: Finding, label: str) -> str:
    return f"...{label[len(prefix) - 1 :]}" if (prefix := _prefix(finding)) else label


def _prefix(finding: Finding) -> str:
    return "" if finding.kind == "unsupported" else words.shared_prefix(finding.nodes)


def origin(finding: Finding) -> Rows:
    rows = []
    if item := finding.origin:
        rows.append(("origin", words.origin(item)))
        if item.became:
            made = f"one {item.became[0]}" if len(item.became) == 1 else listing(item.became, 8).replace(", ", " + ")
            rows.append(
                ("became", f"{listing([kind for _, kind in finding.leading], 12).replace(', ', ' + ')} became {made}")
            )
    for fails, heading in ((True, "wrong on"), (False, "right on"), (None, "not run on")):
        named = [f"{v.engine}{f' ({v.detail})' * bool(v.detail)}" for v in finding.versions if v.fails is fails]
        rows += [(heading, ", ".join(named))] * bool(named)
    return rows


def group_facts(group: Sequence[Finding]) -> Rows:
    """All that follows the nodes that are shown in detail."""
    first = group[0]
    rest = [_folded(first, label) for label, _ in first.leading[len(detailed(first)) :]]
    most = len(rest) if first.kind == "unsupported" else 6
    rows = [("and" if first.details else "nodes", listing(rest, most))] if rest else []
    if first.carriers:
        rows.append(("carried by", listing([_folded(first, label) for label in first.carriers], 12)))
    rows += [("... is", _prefix(first)[:-1])] * bool(_prefix(first))
    elsewhere = [("also at", " > ".join([*other.scope, other.nodes[-1]])) for other in group[1:] if other.nodes]
    return rows + facts(first) + _few(elsewhere)


def facts(finding: Finding) -> Rows:
    """What is known of a finding, under short headings."""
    rows = [("inside", f"{node}, {route}") for node, route in zip(finding.scope, finding.route, strict=False)]
    if finding.reference_nodes:
        rows.append(("against", listing(finding.reference_nodes, 12)))
    if item := finding.difference:
        rows.append(("error", difference(item)))
        rows += [("worst", worst(item))] * bool(item.wrong)
    if finding.failure:
        rows.append(("target", failure(finding.failure)))
        rows += [("it says", line) for line in finding.failure.message.splitlines()]
    rows += [("pattern", finding.pattern)] * bool(finding.pattern)
    if finding.runs:
        rows.append(("flaky", f"wrong in {finding.runs.wrong} of {finding.runs.total} runs"))
    rows += [("sources", _source(item)) for item in finding.contributions]
    holds = [item.holds for item in finding.checks] or [finding.proven] * len(finding.proof)
    shown = "proof" if finding.proven else "seen"
    rows += [(shown, line) for line, held in zip(finding.proof, holds, strict=True) if held]
    rows += [
        ("open" if finding.proven else "unproven", line)
        for line, held in zip(finding.proof, holds, strict=True)
        if not held
    ]
    rows += [("opinion", finding.opinion.text)] if finding.opinion else []
    rows += origin(finding)
    return rows + [("cure", finding.switch)] * bool(finding.switch)


def _source(item: Contribution) -> str:
    place = f"{' + '.join(item.op_types[:8])} ({listing(item.nodes, 1)})"
    alone = f"; alone it gives {item.alone.metric} {value(item.alone.metric, item.alone.value)}" if item.alone else ""
    return f"{share(item.final_error)} at the output from {place}{alone}"


def sizes(repair: Repair) -> Rows:
    """The files that no smaller one beats."""
    rows, best = [], -math.inf
    for item in sorted(repair.candidates, key=lambda item: item.size):
        merit = -item.value if repair.metric == "error" else item.value
        if merit > best or item.chosen:
            mark = "written" if item.chosen else "passes" if item.passes else "fails"
            result = f"{repair.metric} {value(repair.metric, item.value):<9} {mark:8}"
            rows.append(("tried", f"{mebibytes(item.size):>10}  {result} {item.label}"))
        best = max(best, merit)
    return rows


def setting(report: Report) -> Rows:
    inputs = [("inputs", f"{item.name}  {item.type}  {item.origin}") for item in report.inputs]
    return [("model", report.model), ("reference", report.reference), ("target", report.target), *_few(inputs)]


def outcome(report: Report) -> Rows:
    rows = []
    for item in sorted(report.tensors, key=lambda item: item.agrees):
        rows.append(("agrees" if item.agrees else "differs", f"{item.name}  {item.expected_type}  {difference(item)}"))
        if item.wrong and not (report.findings or item.agrees):
            rows.append(("differs", f"  worst {worst(item)}"))
    rows = _few(rows) + _few([("metric", f"{' + '.join(item.outputs)}  {measure(item)}") for item in report.metrics])
    if report.failure:
        rows.append(("result", f"the target {failure(report.failure)}"))
        if not any(finding.failure == report.failure for finding in report.findings):
            rows += [("it says", text) for text in report.failure.message.splitlines()]
    if report.runs:
        rows.append(("runs", f"wrong in {report.runs.wrong} of {report.runs.total} runs"))
    if report.verdict == "match":
        calls = [("covered", f"call {number}: {text}") for number, text in enumerate(report.covered, 1)]
        rows += _few(calls) * (len(calls) > 1) + _few([("never ran", text) for text in report.unrun_branches])
    return rows


def _few(rows: Rows) -> Rows:
    hidden = len(rows) - MOST_ROWS
    return rows if hidden <= 1 else [*rows[:MOST_ROWS], (rows[MOST_ROWS - 1][0], f"and {hidden} more, in --json")]


def afterwards(report: Report) -> Rows:
    rows = [("note", note) for note in report.notes]
    rows += _few([("unchecked", f"{listing(item.nodes)}: {item.reason}") for item in report.unchecked])
    for item in report.reproducers:
        if item.verified:
            rows.append(("repro", f"{item.folder}: a model of {item.model_bytes:,} bytes that fails in a new process"))
        rows += [("repro", note) for note in item.notes]
    if repair := report.repair:
        rows += [("changed" if repair.written else "would fix", text) for text in repair.changes]
        rows += sizes(repair)
        rows += [("checked", text) for text in repair.checks]
        rows += [("remains", text) for text in repair.remaining]
        cost = f"; it takes {repair.run_time_ratio:.2f} times as long on the target" if repair.run_time_ratio else ""
        rows.append(("fix", f"wrote {repair.written}{cost}" if repair.written else "no repaired model was written"))
        rows += [("again", repair.command)] * bool(repair.command)
    return rows
