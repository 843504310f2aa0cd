"""Check every model, set the results against the baseline, and group the findings by cause."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from .. import files
from ..errors import CannotCheck
from ..metrics import spec
from ..options import Options, PathLike
from ..records import Cause, Finding, Report, Triage, TriagedModel, Verdict
from ..report import words
from . import baseline as known
from . import pool
from .config import configured
from .journal import Journal
from .zoo import Job, find_models


def triage_models(
    paths: Sequence[PathLike],
    options: Options | None = None,
    *,
    config: PathLike | None = None,
    baseline: PathLike | None = None,
    update_baseline: bool = False,
    jobs: int | None = None,
    executor: Executor | None = None,
    resume: PathLike | None = None,
    outputs: Sequence[tuple[Path, files.Kind]] = (),
    progress: Callable[[int, int, str, Report], None] = lambda *_: None,
) -> Triage:
    """Raises `CannotCheck` for a bad call. `outputs` are files that the caller means to write, checked up front."""
    options = options or Options()
    options.validate()
    spec.parse(options.metric)
    if options.output_files or options.repro or options.names or options.sources:
        raise CannotCheck("Inputs, tensor names and output files belong to one model. Give inputs in the config file.")
    if jobs is not None and jobs < 1:
        raise CannotCheck(f"-j must be at least 1, not {jobs}.")
    if update_baseline and not baseline:
        raise CannotCheck("--update-baseline needs --baseline FILE.")
    work, notes = find_models([Path(path) for path in paths], options), list[str]()
    if config:
        work, notes = configured(work, Path(config))
    if not work:
        raise CannotCheck(f"{config} skips every model, so nothing would be checked.")
    before = {}
    if baseline:
        before = {} if update_baseline and not os.path.exists(baseline) else known.read(Path(baseline))
        # A known fault must not hide a new one behind it.
        work = [replace(job, options=replace(job.options, all_faults=True)) for job in work]
    stored = [Path(path) for path in (config, baseline) if path]
    read = [Path(path) for job in work for path in (job.path, *job.options.sources) if isinstance(path, (str, Path))]
    for path, kind in (*outputs, *([(Path(resume), None)] if resume else [])):
        files.require_writable(path, kind, [*stored, *read])
    if baseline and update_baseline:
        files.require_writable(Path(baseline))
    files.require_distinct([*(path for path, _ in outputs), *stored, resume])

    journal = Journal(work, Path(resume) if resume else None)
    reports = journal.finished()
    notes += [f"Resumed: {words.count(len(reports), 'model')} had been checked already."] * bool(reports)
    todo = [job for job in work if job.name not in reports]
    results: Generator[tuple[Job, Report]] = (
        pool.on_executor(todo, executor) if executor else pool.on_local_processes(todo, jobs or os.cpu_count() or 1)
    )
    with closing(results):
        for job, report in results:
            reports[job.name] = report
            journal.add(job, report)
            progress(len(reports), len(work), job.name, report)

    names = {job.name: known.name_in(before, job) for job in work}
    models = [
        TriagedModel(
            job.name, known.status(before.get(names[job.name]), reports[job.name]), job.model_bytes, reports[job.name]
        )
        for job in work
    ]
    for model in models:
        notes += [f"{model.name}: the {text}." for text in known.grown(before.get(names[model.name]), model.report)]
    if absent := sorted(before.keys() - set(names.values())):
        notes.append(f"In the baseline, and not in this run: {words.listing(absent)}.")
    if baseline and update_baseline:
        known.update(Path(baseline), ((names[name], report) for name, report in reports.items()))
        notes.append(f"Wrote the baseline {baseline}.")
    journal.remove()
    return Triage(_verdict(models, update_baseline), tuple(models), _causes(models), tuple(notes))


def _verdict(models: Sequence[TriagedModel], accepted: bool) -> Verdict:
    if not accepted and any(model.is_regression for model in models):
        return "diverged"
    return "error" if any(model.status == "error" for model in models) else "match"


def _causes(models: Sequence[TriagedModel]) -> tuple[Cause, ...]:
    """The most widespread first."""
    groups: dict[str, dict[str, Finding]] = {}
    for model in sorted(models, key=lambda model: (model.model_bytes, model.name)):
        for finding, *_ in words.grouped(model.report.findings):  # the first of its repeats has the origin
            groups.setdefault(words.root(finding) or finding.cause, {}).setdefault(model.name, finding)
    causes = (Cause(cause, tuple(sorted(found)), *next(iter(found.items()))) for cause, found in groups.items())
    return tuple(sorted(causes, key=lambda item: (-len(item.models), item.cause)))
