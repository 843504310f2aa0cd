"""The entry point."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import NoReturn

from ..errors import CannotCheck
from ..records import Report
from ..report import terminal
from . import arguments, progress


def main(words: Sequence[str]) -> int:
    try:
        if list(words[:1]) == ["triage"]:
            from .triage import main as triage

            return triage(words[1:])
        parsed = arguments.model_parser().read(words)
        from .. import session
        from ..engines import process

        process.fork_blanks(3)  # for the target, the reference and the second opinion
        atexit.register(process.stop_blanks)
        with progress.status_line() as update:
            report = session.run(
                parsed.model,
                arguments.options_from(parsed),
                search="DEBUG" in parsed.tensors,
                progress=update,
                chatter=progress.chatter if parsed.verbose else None,
            )
    except (CannotCheck, KeyboardInterrupt) as error:
        return refuse(str(error) or "Interrupted before there was a verdict.", words)
    except Exception as error:  # Python's own exit status for this is 1, which would read as "diverged"
        if {"-v", "--verbose"} & set(words):
            sys.excepthook(type(error), error, error.__traceback__)
        return refuse(f"bisect_debug itself failed ({error!r}). Run with -v and report the traceback.", words)
    terminal.show(terminal.report_lines(report), sys.stderr if report.verdict == "error" else sys.stdout)
    return report.exit_status


def refuse(message: str, words: Sequence[str]) -> int:
    """Even a call that cannot be parsed gets its `--json`, so that no program reads the one from an earlier run."""
    from ..report.json_form import overwrite_report

    report = Report("error", "", error=message)
    finder = arguments.Parser(add_help=False, allow_abbrev=False)
    finder.add_argument("--json")
    with contextlib.suppress(CannotCheck):
        if path := finder.parse_known_args(words)[0].json:
            overwrite_report(Path(path), report)
    terminal.show(terminal.report_lines(report), sys.stderr)
    return report.exit_status


def run() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the engines' cores
    gc.set_threshold(50_000)  # imports and large graphs make many objects, and few cycles
    atexit.register(gc.freeze)  # spares a last sweep over all of them
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), _interrupt)
    try:
        sys.exit(main(sys.argv[1:]))
    except BrokenPipeError:
        os._exit(2)


def _interrupt(number: int, _: FrameType | None) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second one must not cut the cleaning up short
    raise KeyboardInterrupt
