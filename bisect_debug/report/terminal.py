"""A report as lines for a terminal. Plain unless someone is watching."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from ..records import ROUNDING_KINDS, Finding, Report
from . import rows, words

Line = tuple[str, str]  # the text, which is safe to print, and its style
STYLES = {"match": "bold green", "diverged": "bold red", "error": "bold yellow"}
WORST_LAYERS = 10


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


def table(items: rows.Rows, indent: int = 0, style: str = "") -> Iterator[Line]:
    """A heading is printed once for a run of rows that share it."""
    for (heading, text), (previous, _) in zip(items, [("", ""), *items], strict=False):
        yield line(f"{' ' * indent}{'' if heading == previous else heading:<10} {text}", style)


def report_lines(report: Report) -> Iterator[Line]:
    if report.verdict == "error":
        yield from (line(text, STYLES["error"]) for text in f"error: {report.error}".splitlines())
        return
    yield from table(rows.setting(report), style="dim")
    yield from table(rows.outcome(report))
    for number, group in enumerate(words.grouped(report.findings), 1):
        yield line()
        yield from _finding(number, group)
    yield from _layers(report)
    if closing := rows.afterwards(report):
        yield line()
        yield from table(closing)
    yield line()
    marker = words.SUCCESS if report.verdict == "match" else words.ERROR
    yield f"{marker}  {words.inert(words.headline(report))}", STYLES[report.verdict]
    if sentence := words.completeness(report):
        yield line(sentence)
    if first := next(
        (item for item in report.findings if item.proven and item.kind not in (*ROUNDING_KINDS, "missing")),
        None,
    ):
        # MNN's script names the node whose result is the first to be wrong.
        yield f"{words.FIRST_NODE}  {words.inert(first.nodes[0 if first.kind == 'unsupported' else -1])}", "dim"


def _finding(number: int, group: Sequence[Finding]) -> Iterator[Line]:
    first = group[0]
    yield line(f"{number}. {words.title(first)}" + (f", in {len(group)} places" if len(group) > 1 else ""), "bold")
    for node in rows.detailed(first):
        yield line(f"   {node.label}", "bold cyan")
        yield line(f"     {rows.signature(node)}")
    yield from table(rows.group_facts(group), indent=3)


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
