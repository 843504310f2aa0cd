"""The triage command."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from .. import files
from ..errors import CannotCheck
from ..records import Report, Triage
from ..report import json_form, terminal, words, zoo
from . import arguments


def main(call: Sequence[str], stoppable: contextlib.AbstractContextManager[None]) -> int:
    parsed = arguments.triage_parser().read(call)
    forms: dict[str, tuple[files.Kind, Callable[[Triage], str]]] = {
        "json": (files.REPORT, json_form.dumps),
        "junit": (files.JUNIT, zoo.junit),
        "markdown": (files.SUMMARY, zoo.markdown),
        "html": (files.PAGE, _page),
    }
    outputs = [(Path(path), *form) for flag, form in forms.items() if (path := getattr(parsed, flag))]
    try:
        with stoppable:
            triage = _triage(parsed, [(path, kind) for path, kind, _ in outputs])
    except (CannotCheck, OSError, KeyboardInterrupt) as error:
        triage = Triage("error", error=str(error) or "Interrupted. The same command takes the run up again.")
    terminal.show(zoo.lines(triage), sys.stderr if triage.error else sys.stdout)
    for path, kind, render in outputs:
        # The refusal may have been about this very path.
        with contextlib.suppress(CannotCheck) if triage.error else contextlib.nullcontext():
            files.require_distinct([path, parsed.baseline, parsed.config])
            files.write_text(path, kind, render(triage))
    return triage.exit_status


def _triage(parsed: argparse.Namespace, outputs: Sequence[tuple[Path, files.Kind]]) -> Triage:
    from ..triage.pool import dask_executor
    from ..triage.run import triage_models

    with dask_executor(parsed.dask) if parsed.dask else contextlib.nullcontext() as executor:
        return triage_models(
            parsed.paths,
            replace(arguments.options_from(parsed), json=None, html=None),
            config=parsed.config,
            baseline=parsed.baseline,
            update_baseline=parsed.update_baseline,
            jobs=parsed.jobs,
            executor=executor,
            resume=parsed.resume,
            outputs=outputs,
            progress=_progress,
        )


def _page(triage: Triage) -> str:
    from ..report.html import render

    return render("triage.html", triage=triage, zoo=zoo)


def _progress(done: int, total: int, name: str, report: Report) -> None:
    print(words.inert(f"[{done}/{total}] {report.verdict:8} {name}"), file=sys.stderr, flush=True)
