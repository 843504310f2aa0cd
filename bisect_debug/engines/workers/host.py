"""What ssh starts on another machine: it unpacks the worker into a private folder, watches it, and removes it all.

It is passed as text, and needs only the standard library.
"""

import contextlib
import io
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import zipfile


def _read(size: int) -> bytes:
    """Unbuffered, since what follows is for the worker."""
    data = b""
    while len(data) < size and (more := os.read(0, size - len(data))):
        data += more
    return data


def _serve(folder: str) -> int:
    zipfile.ZipFile(io.BytesIO(_read(int(_read(12))))).extractall(os.path.join(folder, "code"))
    environment = {**os.environ, **json.loads(sys.argv[1]), "TMPDIR": folder, "BISECT_DEBUG_FOLDER": folder}
    environment["PYTHONPATH"] = os.pathsep.join(
        [os.path.join(folder, "code"), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    command = [sys.executable, os.path.join(folder, "code/bisect_debug/engines/workers/launch.py")]
    with open(os.path.join(folder, "engine.log"), "w+b") as log:
        worker = subprocess.Popen(command, cwd=folder, env=environment, stderr=log, start_new_session=True)
        line = select.poll()
        line.register(0, 0)  # hears only of a hang-up
        try:
            while worker.poll() is None and not line.poll(50):
                pass
        finally:
            status = worker.poll()
            with contextlib.suppress(OSError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()
        log.seek(0)
        os.write(2, log.read()[-8000:])
    return 1 if status is None else 128 - status if status < 0 else status


if __name__ == "__main__":
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="bisect-debug-") as private:
        result = _serve(private)
    sys.exit(result)
