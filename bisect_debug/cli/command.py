"""One call of the program, from its words to its exit status."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import files
from ..errors import CannotCheck
from ..records import Report
from ..report import terminal
from . import arguments, progress

Stoppable = contextlib.AbstractContextManager[None]  # inside it, a signal raises KeyboardInterrupt


def main(words: Sequence[str], stoppable: Stoppable) -> int:
    gc.set_threshold(50_000)  # large graphs make many objects, and few cycles
    atexit.register(gc.freeze)  # spares a last sweep over all of them
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        if list(words[:1]) == ["triage"]:
            from .triage import main as triage

            return triage(words[1:], stoppable)
        with stoppable:
            if list(words[:1]) == ["setup"]:
                from .setup import main as setup

                return setup(words[1:])
            report = _one_model(words)
    except (CannotCheck, KeyboardInterrupt) as error:
        return _refuse(str(error) or "Interrupted before there was a verdict.", words)
    except Exception as error:  # Python's own exit status for this is 1, which would read as "diverged"
        if {"-v", "--verbose"} & set(words):
            sys.excepthook(type(error), error, error.__traceback__)
        return _refuse(f"bisect_debug itself failed ({error!r}). Run with -v and report the traceback.", words)
    terminal.show(terminal.report_lines(report), sys.stderr if report.verdict == "error" else sys.stdout)
    return report.exit_status


def _one_model(words: Sequence[str]) -> Report:
    parsed = arguments.model_parser().read(words)
    from ..run import frame

    with progress.status_line() as update:
        return frame.run(
            parsed.model,
            arguments.options_from(parsed),
            search="DEBUG" in parsed.tensors,
            progress=update,
            chatter=progress.chatter if parsed.verbose else None,
            may_fork=True,
        )


def _refuse(message: str, words: Sequence[str]) -> int:
    """Even a call that cannot be parsed gets its `--json`, so that no program reads the one from an earlier run."""
    from ..report.json_form import dumps

    report = Report("error", "", error=message)
    finder = arguments.Parser(add_help=False, allow_abbrev=False)
    finder.add_argument("--json")
    with contextlib.suppress(CannotCheck):
        if path := finder.parse_known_args(words)[0].json:
            files.write_text(Path(path), files.REPORT, dumps(report))
    terminal.show(terminal.report_lines(report), sys.stderr)
    return report.exit_status
