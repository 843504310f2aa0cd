"""A report as lines for a terminal. Plain unless someone is watching."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from ..records import Finding, Report
from . import words

Line = tuple[str, str]  # the text, which is safe to print, and its style
STYLES = {"match": "bold green", "diverged": "bold red", "error": "bold yellow"}
MOST_ROWS, WORST_LAYERS = 12, 10


def show(lines: Iterable[Line], stream: TextIO) -> None:
    if not stream.isatty():
        stream.write(as_text(lines))
        stream.flush()
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    for text, style in lines:
        console.print(Text(text, style))


def as_text(lines: Iterable[Line]) -> str:
    return "".join(f"{text}\n" for text, _ in lines)


def line(text: str = "", style: str = "") -> Line:
    return words.inert(text), style


def table(rows: Sequence[tuple[str, str]], indent: int = 0, style: str = "") -> Iterator[Line]:
    """A heading is printed once for a run of rows that share it."""
    for (heading, text), (previous, _) in zip(rows, [("", ""), *rows], strict=False):
        yield line(f"{' ' * indent}{'' if heading == previous else heading:<10} {text}", style)


def report_lines(report: Report) -> Iterator[Line]:
    if report.verdict == "error":
        yield from (line(text, STYLES["error"]) for text in f"error: {report.error}".splitlines())
        return
    yield from table(_setting(report), style="dim")
    yield from table(_outcome(report))
    for number, group in enumerate(words.grouped(report.findings), 1):
        yield line()
        yield from _finding(number, group)
    yield from _layers(report)
    if rows := [("note", note) for note in report.notes] + _products(report):
        yield line()
        yield from table(rows)
    yield line()
    marker = words.SUCCESS if report.verdict == "match" else words.ERROR
    yield f"{marker}  {words.inert(words.headline(report))}", STYLES[report.verdict]
    if sentence := words.completeness(report):
        yield line(sentence)
    if first := next(
        (item for item in report.findings if item.proven and item.kind not in ("precision", "amplified")), None
    ):
        # MNN's script names the node whose result is the first to be wrong.
        yield f"{words.FIRST_NODE}  {words.inert(first.nodes[0 if first.kind == 'unsupported' else -1])}", "dim"


def _setting(report: Report) -> list[tuple[str, str]]:
    inputs = [("inputs", f"{item.name}  {item.type}  {item.origin}") for item in report.inputs]
    return [("model", report.model), ("reference", report.reference), ("target", report.target), *_few(inputs)]


def _outcome(report: Report) -> list[tuple[str, str]]:
    rows = []
    for item in sorted(report.tensors, key=lambda item: item.agrees):
        rows.append(
            ("agrees" if item.agrees else "differs", f"{item.name}  {item.expected_type}  {words.difference(item)}")
        )
        if item.wrong and not report.findings:
            rows.append(("differs", f"  worst {words.worst(item)}"))
    rows = _few(rows)
    if report.failure:
        rows.append(("result", f"the target {words.failure(report.failure)}"))
        if not any(finding.failure == report.failure for finding in report.findings):
            rows += [("it says", text) for text in report.failure.message.splitlines()]
    if report.runs:
        rows.append(("runs", f"wrong in {report.runs.wrong} of {report.runs.total} runs"))
    return rows


def _few(rows: list[tuple[str, str]]) -> list[tuple[str, str]]:
    hidden = len(rows) - MOST_ROWS
    return rows if hidden <= 1 else [*rows[:MOST_ROWS], (rows[MOST_ROWS - 1][0], f"and {hidden} more, in --json")]


def _finding(number: int, group: Sequence[Finding]) -> Iterator[Line]:
    first = group[0]
    yield line(f"{number}. {words.title(first)}" + (f", in {len(group)} places" if len(group) > 1 else ""), "bold")
    shown = first.details[:1] if first.kind == "unsupported" else first.details
    for node in shown:
        attributes = "".join(f" {name}={value}" for name, value in node.attributes.items())
        yield line(f"   {node.label}", "bold cyan")
        operands, results = (", ".join(kind for _, kind in side) for side in (node.inputs, node.outputs))
        yield line(f"     {node.op_type}{attributes} ({operands}) -> {results}")
    rows = words.facts(first)
    if rest := first.nodes[len(shown) :]:
        rows.insert(0, ("and" if shown else "nodes", words.listing(rest, 50 if first.kind == "unsupported" else 6)))
    rows += [("also at", " > ".join([*other.scope, other.nodes[-1]])) for other in group[1:MOST_ROWS] if other.nodes]
    rows += [("also at", f"{len(group) - MOST_ROWS} more places, in --json")] * (len(group) > MOST_ROWS)
    yield from table(rows, indent=3)


def _layers(report: Report) -> Iterator[Line]:
    seen = [layer for layer in report.layers if layer.carried_error is not None]
    if not report.layers:
        return
    yield line()
    yield line(f"Layers that add most error ({len(seen)} of {len(report.layers)} tensors can be seen)", "bold")
    yield line(f"{'added':>10} {'carried':>10} {'cosine':>10} {'SQNR dB':>8} {'NaNs':>6}  op and tensor", "dim")
    for layer in sorted(seen, key=lambda layer: (layer.added_error or 0, layer.carried_error), reverse=True)[
        :WORST_LAYERS
    ]:
        cosine = "" if layer.cosine is None else f"{layer.cosine:.6f}"
        sqnr = "" if layer.sqnr_db is None else f"{layer.sqnr_db:.1f}"
        errors = f"{words.share(layer.added_error):>10} {words.share(layer.carried_error):>10}"
        yield line(f"{errors} {cosine:>10} {sqnr:>8} {layer.target_nans or 0:>6}  {layer.op_type} {layer.tensor}")


def _products(report: Report) -> list[tuple[str, str]]:
    rows = []
    for item in report.reproducers:
        state = f"{item.model_bytes:,} bytes, fails in a new process" if item.verified else "not written"
        rows += [("repro", f"{item.folder}: {state}"), *(("repro", f"  {note}") for note in item.notes)]
    if repair := report.repair:
        rows += [("changed" if repair.written else "would fix", text) for text in repair.changes]
        rows += [("checked", text) for text in repair.checks]
        rows += [("remains", text) for text in repair.remaining]
        cost = f"; it takes {repair.run_time_ratio:.2f} times as long on the target" if repair.run_time_ratio else ""
        rows.append(("fix", f"wrote {repair.written}{cost}" if repair.written else "no repaired model was written"))
    return rows
