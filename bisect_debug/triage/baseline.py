"""The faults that are known already. It holds no sizes or times, so it changes only when a fault does."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .. import files
from ..errors import CannotCheck
from ..records import Finding, Kind, Report, Status
from ..report.json_form import plain, rebuild
from .zoo import Job

VERSION = 1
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
        if self.kind in ("precision", "amplified"):
            return finding.kind in ("precision", "amplified")
        same_kind = self.kind == finding.kind or self.flaky or finding.runs is not None
        return same_kind and (set(self.nodes), self.scope) == (set(finding.nodes), finding.scope)


@dataclass(frozen=True)
class Entry:
    verdict: Literal["match", "diverged"]
    faults: tuple[KnownFault, ...] = ()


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
    return "known" if covered and report.findings else "changed"


def update(path: Path, results: Iterable[tuple[str, Report]]) -> None:
    """A model that was not run, or could not be checked, keeps its entry, even one that another run has just added."""
    import filelock

    lock = f"{path.resolve()}.lock"
    try:
        with filelock.SoftFileLock(lock, timeout=LOCK_SECONDS):  # unlike the other kinds it leaves no file behind
            models = read(path) if path.exists() else {}
            models.update((name, _entry(report)) for name, report in results if report.verdict != "error")
            document = {"baseline_version": VERSION, "models": plain(dict(sorted(models.items())))}
            files.write_text(path, files.BASELINE, json.dumps(document, indent=1, ensure_ascii=False) + "\n")
    except filelock.Timeout:
        raise CannotCheck(
            f"Another run is writing {path}. If none is, delete {lock}. The same command takes this run up again."
        ) from None


def _entry(report: Report) -> Entry:
    faults = (KnownFault(f.kind, f.nodes, f.op_types, f.scope, f.runs is not None) for f in report.findings)
    return Entry("match" if report.verdict == "match" else "diverged", tuple(faults))
