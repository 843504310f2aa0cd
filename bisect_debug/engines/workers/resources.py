"""What the machine denies a worker. An engine that fails for lack of room or memory is not at fault."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import shutil
import signal
import sys
import timeit
from pathlib import Path
from typing import NoReturn

from ...errors import CannotCheck

if sys.platform != "win32":
    import resource

NEARLY_FULL = 1 << 20
DISK_FULL = "The scratch disk is full. Free some space, or set TMPDIR to another disk."
FILE_TOO_LARGE = "A scratch file reached the limit on file sizes (ulimit -f). Raise that limit."
OUT_OF_MEMORY = "Out of memory. Use smaller inputs, a lower --memory-mb, or a machine with more."
# Windows ends a process with a status code where other systems send a signal.
WINDOWS_DEATHS = {
    0xC0000005: "SIGSEGV",
    0xC00000FD: "SIGSEGV",
    0xC0000374: "SIGABRT",
    0xC0000409: "SIGABRT",
    3: "SIGABRT",
    0xC0000094: "SIGFPE",
    0xC000001D: "SIGILL",
    0xC000013A: "SIGINT",
}


def prepare() -> None:
    """No core files. A write past the size limit kills, since a converter would go on with half a file."""
    if sys.platform != "win32":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)


def pace() -> float:
    """The seconds that a little float arithmetic takes here. An emulator needs hundreds of times more."""
    import numpy as np

    square = np.full((96, 96), 0.1, np.float32)
    return min(timeit.repeat(lambda: square @ square, number=1, repeat=3))


def soft_limit(name: str) -> float:
    """Of this process, and so of its workers."""
    if sys.platform == "win32":
        return math.inf
    limit = resource.getrlimit(getattr(resource, name))[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def require_room(folder: Path) -> None:
    """Raises `CannotCheck` if a file that was just written in `folder` may have been cut short."""
    if shutil.disk_usage(folder).free < NEARLY_FULL:
        raise CannotCheck(DISK_FULL)
    if (most := soft_limit("RLIMIT_FSIZE")) < math.inf and any(f.lstat().st_size >= most for f in folder.rglob("*")):
        raise CannotCheck(FILE_TOO_LARGE)


def shortage(error: BaseException) -> str:
    """What to tell the user, if the error is the machine's and not the engine's."""
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY
    reasons = {
        errno.ENOSPC: DISK_FULL,
        errno.EDQUOT: DISK_FULL,
        errno.EFBIG: FILE_TOO_LARGE,
        errno.ENOMEM: OUT_OF_MEMORY,
    }
    reasons[errno.EMFILE] = "Too many files are open. Raise the limit (ulimit -n)."
    return reasons.get(error.errno or 0, "") if isinstance(error, OSError) else ""


def cause_of_death(status: int, platform: str = sys.platform) -> str:
    """A signal's name, or else the exit status."""
    if platform == "win32":
        return WINDOWS_DEATHS.get(status % 2**32, f"exit status {status:#x}")
    number = status - 128 if status > 128 else -status  # a shell around the program passes a signal on this way
    return signal.Signals(number).name if number in set(signal.Signals) else f"exit status {status}"


def end_like(status: int) -> NoReturn:
    """End this process as another has ended."""
    if status < 0 and sys.platform != "win32":
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status - 2**32 if status >= 2**31 else status)
