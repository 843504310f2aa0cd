"""The faults that are known already. It changes only when a fault does, or the size of a loss."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .. import files
from ..errors import CannotCheck
from ..records import ROUNDING_KINDS, Finding, Kind, Report, Status
from ..report.json_form import plain, rebuild
from .zoo import Job

VERSION = 2  # version 1 is the same without `loss`
GROWTH = 1.25  # another CPU rounds otherwise, and moves a loss by less than this
LOCK_SECONDS = 30  # an update holds the lock for milliseconds


@dataclass(frozen=True)
class KnownFault:
    kind: Kind
    nodes: tuple[str, ...]
    op_types: tuple[str, ...]
    scope: tuple[str, ...] = ()
    flaky: bool = False

    def covers(self, finding: Finding) -> bool:
        """Which node adds most rounding can change with the CPU, and a flaky fault can change its kind."""
        if self.kind in ROUNDING_KINDS:
            return finding.kind in ROUNDING_KINDS
        same_kind = self.kind == finding.kind or self.flaky or finding.runs is not None
        return same_kind and (set(self.nodes), self.scope) == (set(finding.nodes), finding.scope)


@dataclass(frozen=True)
class Entry:
    verdict: Literal["match", "diverged"]
    faults: tuple[KnownFault, ...] = ()
    loss: dict[str, float] = field(default_factory=dict)  # see `_loss`


Baseline = Mapping[str, Entry]


def read(path: Path) -> dict[str, Entry]:
    advice = "It was left as it is. Restore it from version control, or delete it and use --update-baseline."
    try:
        data = json.loads(path.read_bytes())
        if (version := rebuild(int, data["baseline_version"])) > VERSION:
            raise CannotCheck(f"{path} has format version {version}, from a newer release. Upgrade bisect_debug.")
        return rebuild(dict[str, Entry], data["models"])
    except FileNotFoundError:
        raise CannotCheck(f"There is no baseline {path}. Add --update-baseline to write the first one.") from None
    except KeyError as error:
        raise CannotCheck(f"{path} is no baseline: it lacks {error}. {advice}") from None
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise CannotCheck(f"The baseline {path} is damaged: {error}. {advice}") from None


def name_in(baseline: Baseline, job: Job) -> str:
    """A run on a subfolder or a single file finds the names that a run on the whole zoo wrote."""
    parts = job.path.parts
    longer = ("/".join(parts[start:]) for start in range(1, len(parts) - job.name.count("/")))
    return next((name for name in longer if name in baseline), job.name)


def status(before: Entry | None, report: Report) -> Status:
    was_wrong = before is not None and before.verdict == "diverged"
    if report.verdict != "diverged":
        return "fixed" if report.verdict == "match" and was_wrong else report.verdict
    if before is None or not was_wrong:
        return "new"
    covered = all(any(known.covers(finding) for known in before.faults) for finding in report.findings)
    return "known" if covered and report.findings and not grown(before, report) else "changed"


def grown(before: Entry | None, report: Report) -> list[str]:
    """In words, each loss that is larger than the baseline has it."""
    known = before.loss if before else {}
    now = {name: size for name, size in _loss(report).items() if size > GROWTH * known.get(name, math.inf)}
    return [f"{name} grew from {known[name]:g} to {size:g}" for name, size in now.items()]


def update(path: Path, results: Iterable[tuple[str, Report]]) -> None:
    """A model that was not run, or could not be checked, keeps its entry, even one that another run has just added."""
    import filelock

    lock = f"{path.resolve()}.lock"
    try:
        with filelock.SoftFileLock(lock, timeout=LOCK_SECONDS):  # unlike the other kinds it leaves no file behind
            models = read(path) if path.exists() else {}
            models.update(
                (name, _entry(report, models.get(name))) for name, report in results if report.verdict != "error"
            )
            document = {"baseline_version": VERSION, "models": plain(dict(sorted(models.items())))}
            files.write_text(path, files.BASELINE, json.dumps(document, indent=1, ensure_ascii=False) + "\n")
    except filelock.Timeout:
        raise CannotCheck(
            f"Another run is writing {path}. If none is, delete {lock}. The same command takes this run up again."
        ) from None


def _entry(report: Report, before: Entry | None) -> Entry:
    """A loss that has hardly moved keeps its size, so that small steps cannot add up unseen."""
    faults = (KnownFault(f.kind, f.nodes, f.op_types, f.scope, f.runs is not None) for f in report.findings)
    known = before.loss if before else {}
    loss = {
        name: known[name] if size / GROWTH <= known.get(name, -1) <= size * GROWTH else size
        for name, size in _loss(report).items()
    }
    return Entry("match" if report.verdict == "match" else "diverged", tuple(faults), loss)


def _loss(report: Report) -> dict[str, float]:
    """Where rounding is at fault: what each metric lacks, and the error of each output that none judges."""
    if not any(finding.kind in ROUNDING_KINDS for finding in report.findings):
        return {}
    sizes = {
        f"error of {item.name}": item.relative_error for item in report.tensors if not (item.agrees or item.metric)
    }
    for item in report.metrics:
        if not item.passes or (item.least is None and item.metric == "cosine"):
            sizes[f"{item.metric} loss of {' + '.join(item.outputs)}"] = max(item.least or 1, 1) - item.value
    return {name: float(f"{size:.3g}") for name, size in sizes.items() if size > 0}
