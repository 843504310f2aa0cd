"""MNN's ARM build with an interpreter for it, kept in the user's cache and run under qemu."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from ...errors import CannotCheck, suggest

CPUS = {
    "cortex-a53": "float32 only",
    "cortex-a76": "float16 and sdot",
    "max": "float16, sdot and i8mm",
}
QEMU = ("qemu-aarch64-static", "qemu-aarch64")
PACKAGES = ("python3-minimal", "libpython3-stdlib", "libstdc++6", "libgomp1")
PLATFORMS = ("manylinux2014_aarch64", "manylinux_2_28_aarch64")
LAUNCHER = """#!/bin/sh
here=$(dirname "$0")
export PYTHONPATH="$here/site" PYTHONHOME="$here/root/usr"
exec {qemu} -cpu {cpu} -L "$here/root" "$here/root/usr/bin/{python}" "$@"
"""


def home() -> Path:
    """One folder for each version, since this machine's MNN converts what the emulated one runs."""
    from importlib.metadata import version

    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bisect-debug", f"arm64-{version('MNN')}")


def interpreter(cpu: str) -> str:
    if cpu not in CPUS:
        offered = "; ".join(f"{name} ({features})" for name, features in CPUS.items())
        raise CannotCheck(f"There is no emulated CPU {cpu!r}.{suggest(cpu, CPUS)} Use one of: {offered}.")
    if not (launcher := home().absolute() / cpu).exists():
        raise CannotCheck("MNN's ARM build is not installed. Run `bisect-debug setup arm64` once.")
    _qemu()
    return str(launcher)


def install(progress: Callable[[str], None]) -> Path:
    """Needs no root. The folder appears whole, once MNN has been seen to start in it."""
    qemu, folder = _qemu(), home().absolute()
    if folder.exists():
        return folder
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise CannotCheck(
            "The ARM interpreter comes from Debian's packages, and there is no apt-get here. Run this in a Debian "
            "container, or give an ARM interpreter of your own as mnn:python=PATH."
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder.parent) as scratch:
        draft = Path(scratch, "arm64")
        python = _unpack_interpreter(Path(scratch), draft / "root", progress)
        progress("downloading MNN and numpy for ARM")
        pip = [sys.executable, "-m", "pip", "install", "--target", str(draft / "site"), "--no-deps", "--no-compile"]
        wanted = ["--only-binary=:all:", f"--python-version={python[6:]}", *(f"--platform={p}" for p in PLATFORMS)]
        _run([*pip, *wanted, f"MNN=={folder.name.partition('-')[2]}", "numpy<2.3"], "pip has no ARM wheels to give.")
        for cpu in CPUS:
            (draft / cpu).write_text(LAUNCHER.format(qemu=qemu, cpu=cpu, python=python))
            (draft / cpu).chmod(0o755)
        progress("starting MNN under qemu")
        _run([str(draft / "max"), "-c", "import MNN, numpy"], "MNN does not start under this qemu. Try a newer one.")
        if not folder.exists():  # another run may have finished first
            draft.rename(folder)
    return folder


def _unpack_interpreter(scratch: Path, root: Path, progress: Callable[[str], None]) -> str:
    """With a state of its own, apt takes this for an empty ARM machine. Gives the interpreter's name."""
    for name in ("lists", "archives"):
        (scratch / name / "partial").mkdir(parents=True)
    (scratch / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": scratch,
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::status": scratch / "status",
        "Dir::Cache": scratch,
        "Dir::Cache::archives": scratch / "archives",
        "Debug::NoLocking": 1,
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    progress("reading Debian's list of ARM packages")
    subprocess.run([*apt, "update"], capture_output=True)  # it fails if any one source has no ARM packages
    progress("downloading Python for ARM")
    download = [*apt, "install", "--yes", "--download-only", "--no-install-recommends", *PACKAGES]
    _run(download, "apt's sources have no arm64 packages, or cannot be reached. On Ubuntu, add its ports archive.")
    progress("unpacking")
    root.mkdir(parents=True)
    for package in sorted(scratch.glob("archives/*.deb")):
        _run(["dpkg", "-x", str(package), str(root)], "Is the disk full?")
    if not (root / "lib").exists():  # newer releases keep the loader under /usr only
        (root / "lib").symlink_to("usr/lib")
    return next(file.name for file in (root / "usr/bin").iterdir() if re.fullmatch(r"python3\.\d+", file.name))


def _qemu() -> str:
    if name := next(filter(shutil.which, QEMU), None):
        return name
    raise CannotCheck("Emulating ARM needs Linux and qemu. Install it, as with `apt-get install qemu-user-static`.")


def _run(command: Sequence[str], advice: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).strip().splitlines()[-2:])
        raise CannotCheck(f"{Path(command[0]).name} failed ({said}). {advice}")
