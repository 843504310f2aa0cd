"""The sentences that every format shares."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence

from ..records import ROUNDING_KINDS, Difference, Failure, Finding, Measure, Origin, Report

# Scripts written for MNN's testMNNFromOnnx.py search the output for these.
SUCCESS, ERROR, FIRST_NODE = "TEST_SUCCESS", "TESTERROR", "First Error Node is :"
_MARKERS = re.compile("|".join((SUCCESS, ERROR, FIRST_NODE.removesuffix(" :"))))

KINDS = {
    "value": "Wrong values",
    "shape": "Wrong shape",
    "crash": "Crash",
    "timeout": "Hang",
    "unsupported": "Unsupported op",
    "precision": "Precision loss, not a bug",
    "amplified": "Amplified rounding, not a bug",
    "range": "Out of float16's range",
    "missing": "Missing tensor",
}
MEASURED = {
    "top1": "of {} rows",
    "cosine": "lowest of {} vectors",
    "overall cosine": "lowest of {} calls",
    "detections": "of {} on both engines",
}
ORIGINS = {
    "import": "the import of the ONNX op",
    "pass": "the pass",
    "geometry": "geometry at run time",
    "kernel": "the kernel",
    "unknown": "unknown",
}
PAIR = {"QuantizeLinear", "DequantizeLinear"}
LONG_PREFIX = 12
STAGES = {"convert": "while converting", "load": "while loading", "run": "while running"}


def inert(text: str) -> str:
    """One line that a terminal only shows, and in which no script finds a marker."""
    shown = text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return _MARKERS.sub(lambda match: match[0].lower(), shown)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Sequence[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def share(value: float | None) -> str:
    if value is None:
        return ""
    if not 0.01 <= value < 100:
        return "unbounded" if math.isinf(value) else f"{value:.1e}" if value else "0"
    return f"{value:.0%}" if value >= 0.1 else f"{value:.1%}"


def difference(item: Difference) -> str:
    if item.status == "shape":
        return f"expected {item.expected_type}, got {item.actual_type}"
    if not item.max_error:
        return "identical" if item.agrees else f"expected {item.expected_type}, got {item.actual_type}"
    size = f"max error {item.max_error:.3g}" + (
        f", {share(item.relative_error)} of its scale" if math.isfinite(item.relative_error) else ""
    )
    return size if item.agrees or item.metric else f"{size}; {item.wrong:,} of {item.size:,} elements wrong"


def mebibytes(size: int) -> str:
    return f"{size / 2**20:.2f} MiB" if size >= 2**17 else f"{size / 2**10:.1f} KiB"


def value(metric: str, number: float) -> str:
    return (
        share(number) if metric == "error" else f"{number:.2%}" if metric in ("top1", "detections") else f"{number:.6g}"
    )


def measure(item: Measure) -> str:
    bound = "" if item.least is None else f", {'meets' if item.passes else 'below'} {item.least:g}"
    over = MEASURED.get(item.metric, "mean of {} samples").format(f"{item.count:,}")
    return f"{item.metric} {value(item.metric, item.value)} ({over}){bound}"


def worst(item: Difference) -> str:
    return f"at {list(item.worst_index)}: reference {item.worst_expected}, target {item.worst_actual}"


def failure(item: Failure) -> str:
    if item.kind == "unsupported":
        return f"does not support {listing(item.op_types) or 'an op'}"
    what = f"dies of {item.signal}" if item.signal else "fails"
    if item.kind == "timeout":
        what = "takes far too much memory" if item.message.endswith("memory") else "hangs"
    return f"{what} {STAGES.get(item.stage, '')}"


def ops(finding: Finding) -> str:
    """Without the nodes that only carry a tensor, or that quantise it around a layer."""
    kinds = [kind for _, kind in finding.leading]
    if finding.kind == "unsupported" or len(kinds) > 12:
        return listing(sorted(set(kinds)))
    layers = [kind for kind in kinds if kind not in PAIR]
    return f"quantised {' + '.join(layers)}" if layers and PAIR.issubset(kinds) else " + ".join(kinds)


def shared_prefix(labels: Sequence[str]) -> str:
    """Up to a separator, if that is worth leaving out."""
    found = re.match(r".*[/.]", os.path.commonprefix([label[:-1] for label in labels]), re.DOTALL)  # noqa: RUF071
    return found[0] if found and len(labels) > 1 and len(found[0]) >= LONG_PREFIX else ""


def root(finding: Finding) -> str:
    """The named part of the engine that it comes from, whatever its ops; empty if none is known."""
    item = finding.origin
    return f"{item.stage}: {' + '.join(item.names)}" if item and item.names else ""


def cause(finding: Finding) -> str:
    """A title for all the findings of a triage that share this one's cause."""
    return f"The {root(finding).replace(':', '', 1)}, as in {ops(finding)}" if root(finding) else title(finding)


def origin(item: Origin) -> str:
    names = (" and " if item.proven else " or ").join(item.names)
    where = ORIGINS[item.stage] + (f" {names}" if item.stage == "pass" else f" ({names})" * bool(names))
    certainty = "" if item.stage == "unknown" else ", proven" if item.proven else ", a suspect"
    return f"{where}{certainty}" + f": {item.reason}" * bool(item.reason)


def title(finding: Finding) -> str:
    if finding.kind == "missing" and finding.difference:
        return f"{KINDS[finding.kind]}: {finding.difference.name}"
    where = f": {ops(finding)}" if finding.nodes else ", not located"
    return f"{KINDS[finding.kind]}{where}{'' if finding.proven or not finding.nodes else ' (not proven)'}"


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Repeats of one fault together, in order of first appearance."""
    groups: dict[tuple[str, bool], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((title(finding) if finding.kind == "missing" else finding.cause, finding.proven), []).append(
            finding
        )
    return list(groups.values())


def headline(report: Report) -> str:
    """The verdict in a sentence."""
    target, reference = (engine.split(" (")[0] for engine in (report.target, report.reference))
    if target == reference:
        target, reference = "The target", "the reference"
    if report.verdict == "error":
        return f"Cannot tell. {report.error}"
    if report.verdict == "match":
        return f"{target} agrees with {reference} on {count(len(report.tensors), 'tensor')}."
    groups = grouped(report.findings)
    first = min((group[0] for group in groups), key=lambda item: item.kind in ROUNDING_KINDS, default=None)
    if first and first.kind == "missing" and first.difference:
        return f"The model no longer makes {first.difference.name!r}, which the other model does."
    if first is None or not first.nodes or not first.proven:
        wrong = sum(not item.agrees for item in report.tensors)
        what = (
            failure(report.failure)
            if report.failure
            else f"differs from {reference} on {wrong} of {count(len(report.tensors), 'tensor')}"
        )
        return f"{target} {what}." + (" The cause could not be proven." if first else "")
    labels = [label for label, kind in sorted(first.leading, key=lambda item: item[1] in PAIR)]
    place = f"{ops(first)} ({listing(labels, 2 if sum(map(len, labels[:2])) < 50 else 1)})"
    if first.kind == "range":
        sentence = f"{target} goes beyond what float16 can hold in {place}"
    elif first.kind == "precision" and not first.contributions:
        sentence = f"{target} differs from {reference} by the rounding of {place}"
    elif first.kind == "precision":
        sentence = f"{target} differs from {reference} by small errors that add up, most from {place}"
    elif first.kind == "amplified":
        sentence = f"{target} differs from {reference} because {place} amplifies harmless rounding"
    elif first.kind == "unsupported":
        sentence = f"{target} does not support {place}"
    elif first.failure:
        sentence = f"{target} {failure(first.failure)} {place}"
    elif first.reference_nodes or (
        first.opinion and first.opinion.blames != "target" and first.opinion.blames != "unknown"
    ):
        sentence = f"{target} differs from {reference} at {place}"
    else:
        sentence = f"{target} computes {'a wrong shape' if first.kind == 'shape' else 'wrong values'} in {place}"
    return sentence + (f", and has {count(len(groups) - 1, 'other fault')}." if len(groups) > 1 else ".")


def completeness(report: Report) -> str:
    if not report.findings or report.complete is None:
        left = count(sum(len(item.nodes) for item in report.unchecked), "node")
        return f"This may not be everything: {left} could not be checked." if report.unchecked else ""
    if report.complete:
        if any(item.kind in ROUNDING_KINDS for item in report.findings):
            return "Every other node is right for the operands it got."
        what = "This explains" if len(report.findings) == 1 else "These explain"
        return f"{what} everything: with the reference's values in their place, the outputs agree."
    return "This does not explain everything: the rest of the model differs too. Run again with --all."
