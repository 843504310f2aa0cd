"""The triage command."""

from __future__ import annotations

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


def main(call: Sequence[str]) -> int:
    parsed = arguments.triage_parser().read(call)
    from ..triage.pool import dask_executor
    from ..triage.run import triage_models

    renderers: dict[str, Callable[[Triage], str]] = {
        "json": json_form.dumps,
        "junit": zoo.junit,
        "markdown": zoo.markdown,
        "html": _page,
    }
    outputs = [(Path(path), render) for flag, render in renderers.items() if (path := getattr(parsed, flag))]
    try:
        with dask_executor(parsed.dask) if parsed.dask else contextlib.nullcontext() as executor:
            triage = triage_models(
                parsed.paths,
                replace(arguments.options_from(parsed), json=None, html=None),
                config=parsed.config,
                baseline=parsed.baseline,
                update_baseline=parsed.update_baseline,
                jobs=parsed.jobs,
                executor=executor,
                resume=parsed.resume,
                outputs=[path for path, _ in outputs],
                progress=_progress,
            )
    except (CannotCheck, OSError, KeyboardInterrupt) as error:
        triage = Triage("error", error=str(error) or "Interrupted. The same command takes the run up again.")
        kept = [Path(path) for path in (parsed.baseline, parsed.config) if path]
        outputs = [(path, render) for path, render in outputs if _may_replace(path, kept)]
    terminal.show(zoo.lines(triage), sys.stderr if triage.error else sys.stdout)
    for path, render in outputs:
        files.write_text(path, render(triage))
    return triage.exit_status


def _may_replace(path: Path, kept: Sequence[Path]) -> bool:
    """After a refusal, which may have been about this very path."""
    try:
        files.require_writable(path, kept)
        files.require_distinct([path, *kept])
    except CannotCheck:
        return False
    return not path.exists() or path.suffix in (".json", ".xml", ".md", ".html")


def _page(triage: Triage) -> str:
    from ..report.html import render

    return render("triage.html", triage=triage, zoo=zoo)


def _progress(done: int, total: int, name: str, report: Report) -> None:
    print(words.inert(f"[{done}/{total}] {report.verdict:8} {name}"), file=sys.stderr, flush=True)
