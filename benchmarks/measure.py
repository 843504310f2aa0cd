"""Time and peak memory of whole, cold processes."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import select
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from .models import Case

ONCE = Path(__file__).with_name("once.py")


@dataclass(frozen=True)
class Run:
    seconds: float
    status: int | None  # None if it ran past the limit
    output: str
    peak_mb: float = 0.0  # of all its processes together, if watched
    own_seconds: float = 0.0  # CPU time of the top process alone, if watched
    own_mb: float = 0.0


def run(*command, folder=None, limit: float = 900, watch: bool = False, capped: bool = False, env=None) -> Run:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))

    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as log:
        start, peak, own_seconds, own_peak = time.perf_counter(), 0, 0.0, 0
        process = psutil.Popen(
            list(map(str, command)), cwd=folder or scratch, stdout=log, stderr=log, env=env,
            start_new_session=True, preexec_fn=cap if capped else None,
        )  # fmt: skip
        waiter = os.pidfd_open(process.pid)
        while not select.select([waiter], [], [], 0.05 if watch else limit)[0] and time.perf_counter() - start < limit:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(item.memory_info().rss for item in [process, *process.children(recursive=True)]))
                own_seconds, own_peak = sum(process.cpu_times()[:2]), max(own_peak, process.memory_info().rss)
        seconds, status = time.perf_counter() - start, process.poll()
        os.close(waiter)
        if status is None:
            os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return Run(seconds, status, log.read(), peak / 2**20, own_seconds, own_peak / 2**20)


def once(case: Case, *flags, **keywords) -> Run:
    return run(sys.executable, ONCE, case.model, case.inputs, *flags, **keywords)


def ours(case: Case, *flags, **keywords) -> tuple[Run, bool]:
    """And whether the answer was exactly right."""
    with tempfile.TemporaryDirectory() as folder:
        call = ["-m", "bisect_debug", case.model, "DEBUG", "--inputs", case.inputs, "--json", "report.json", *flags]
        done = run(sys.executable, *call, folder=folder, **keywords)
        report = json.loads(Path(folder, "report.json").read_text()) if done.status is not None else {}
    found = [set(finding["nodes"]) for finding in report.get("findings", [])]
    return done, (done.status, found) == ((1, [case.fault]) if case.fault else (0, []))


def through_api(case: Case) -> Run:
    code = f"import bisect_debug; bisect_debug.debug({str(case.model)!r}, inputs={str(case.inputs)!r})"
    return run(sys.executable, "-c", code)
