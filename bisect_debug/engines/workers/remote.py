"""A worker on another machine. Its code and its files go through ssh's own pipes, and nothing stays there."""

from __future__ import annotations

import functools
import importlib.util
import io
import json
import shlex
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ...errors import CannotCheck

PACKAGE = Path(__file__).parents[2]
SSH = ("-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=5")


def command(host: str, python: str, environment: Mapping[str, str]) -> list[str]:
    if not shutil.which("ssh"):
        raise CannotCheck("There is no ssh on the PATH. Install OpenSSH's client.")
    arguments = ["-c", Path(__file__).with_name("host.py").read_text(), json.dumps(environment)]
    program = f"~/{shlex.quote(python[2:])}" if python.startswith("~/") else shlex.quote(python or "python3")
    return ["ssh", *SSH, host, f"{program} {shlex.join(arguments)}"]


@functools.cache
def package(adapter: str) -> bytes:
    """Its length and then an archive: what a worker imports of this package, and a plug-in if that is one file."""
    buffer, module = io.BytesIO(), adapter.partition(":")[0]
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for pattern in ("*.py", "engines/**/*.py", "graph/*.py", "inputs/*.py"):
            for file in PACKAGE.glob(pattern):
                archive.write(file, file.relative_to(PACKAGE.parent))
        found = None if "." in module else importlib.util.find_spec(module)
        if found and found.origin and not found.submodule_search_locations:
            archive.write(found.origin, f"{module}.py")
    return b"%012d" % buffer.tell() + buffer.getvalue()


def with_companions(path: Path) -> dict[str, Path]:
    """A model and the files that hold its weights, by their names in its folder."""
    if path.suffix != ".onnx":
        return {file.name: file for file in path.parent.iterdir() if file.name.startswith(path.name) and file.is_file()}
    from ...graph import external
    from ...graph.load import load

    graph = load(path)
    locations = {span.location for _, span in external.spans(graph.model)}
    return {path.name: path, **{location: (graph.folder or path.parent) / location for location in locations}}
