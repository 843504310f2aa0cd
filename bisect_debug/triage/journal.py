"""The reports of a run that has not finished, so that the same command can take it up again."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from ..engines.workers.workspace import Workspace
from ..errors import CannotCheck
from ..experiment.start import descriptions
from ..records import Report
from ..report.json_form import plain, rebuild
from .zoo import Job

HEADER = b"bisect_debug triage journal 1\n"


class Journal:
    """One line a model. A report is reused only if the files, the settings and the engines' versions are the same."""

    def __init__(self, jobs: Sequence[Job], path: Path | None) -> None:
        self.jobs, self.path = jobs, path or _default_path(jobs)
        self.fingerprints = {job.name: _fingerprint(job) for job in jobs}
        content = self.path.read_bytes() if self.path.exists() else b""
        if not content.startswith(HEADER[: len(content)]):
            raise CannotCheck(f"{self.path} is no journal of an earlier triage. Give --resume another name.")
        self.lines = content.splitlines()[1:]

    def finished(self) -> dict[str, Report]:
        stored = {}
        for line in self.lines:
            with contextlib.suppress(ValueError, TypeError):  # the last line may have been cut short
                fingerprint, report = json.loads(line)
                stored[fingerprint] = rebuild(Report, report)
        found = {job.name: (job, stored[mark]) for job in self.jobs if (mark := self.fingerprints[job.name]) in stored}
        with contextlib.closing(Workspace()) as workspace:
            return {name: report for name, (job, report) in found.items() if _same_engines(job, report, workspace)}

    def add(self, job: Job, report: Report) -> None:
        if report.verdict != "error":
            with self.path.open("ab") as file:
                line = json.dumps([self.fingerprints[job.name], plain(report)]).encode()
                file.write((b"" if file.tell() else HEADER) + b"\n" + line)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def _default_path(jobs: Sequence[Job]) -> Path:
    owner: Callable[[], int] = getattr(os, "getuid", lambda: 0)
    digest = hashlib.sha256(ascii([owner(), *((job.path, job.options) for job in jobs)]).encode()).hexdigest()
    path = Path(tempfile.gettempdir(), f"bisect-debug-triage-{digest[:20]}.journal")
    if os.path.lexists(path) and (path.is_symlink() or path.lstat().st_uid != owner()):
        raise CannotCheck(f"{path} belongs to someone else. Give --resume FILE.")
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY | getattr(os, "O_NOFOLLOW", 0), 0o600))
    return path


def _fingerprint(job: Job) -> str:
    """Covers the files beside the model that may be its external data."""
    options, folder = job.options, job.path.parent
    files = [
        job.path,
        *(file for file in folder.iterdir() if file.name.startswith(job.path.stem) or file.suffix in (".bin", ".data")),
    ]
    for source in (*options.sources, *filter(None, [options.against, options.tokenizer])):
        if isinstance(source, (str, os.PathLike)):
            files += [Path(source), *Path(source).rglob("*")]
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files) if file.is_file()]
    return hashlib.sha256(ascii((job.path, options, stamps)).encode()).hexdigest()


def _same_engines(job: Job, report: Report, workspace: Workspace) -> bool:
    try:
        now = descriptions(job.options, workspace)
    except CannotCheck:
        return False
    return now == [text.split(" (")[0] for text in (report.reference, report.target)]
