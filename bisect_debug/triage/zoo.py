"""Finding the models under some paths, each with its own inputs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import CannotCheck
from ..options import Options


@dataclass(frozen=True)
class Job:
    name: str  # relative to the path that was given, so that it stays the same when the zoo moves
    path: Path
    options: Options

    @property
    def model_bytes(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0


def find_models(paths: Sequence[Path], options: Options) -> list[Job]:
    found: dict[Path, int] = {}  # and how many parts of its path make its name
    for given in paths:
        root = Path(os.path.abspath(given))
        if not os.path.lexists(root):
            raise CannotCheck(f"There is no file or folder {given}. Check the path.")
        for model in _models_in(root) if root.is_dir() else [root]:
            found.setdefault(model, len(model.parts) - len(root.parts) or 1)
    if not found:
        raise CannotCheck(f"There is no .onnx file under {', '.join(map(str, paths))}. Check the path.")
    while True:
        names = {model: "/".join(model.parts[-depth:]) for model, depth in found.items()}
        count = Counter(names.values())
        if not (clashing := [model for model, name in names.items() if count[name] > 1]):
            jobs = (Job(name, model, _with_inputs(model, options)) for model, name in names.items())
            return sorted(jobs, key=lambda job: job.name)
        found.update((model, found[model] + 1) for model in clashing)


def _models_in(root: Path) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        raise CannotCheck(f"Cannot list {error.filename}: {error.strerror}. Its models would be missed.")

    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=unreadable, followlinks=True):
        seen.add(os.path.realpath(folder))
        visible = (name for name in sorted(subfolders) if not name.startswith("."))
        subfolders[:] = [name for name in visible if os.path.realpath(os.path.join(folder, name)) not in seen]
        yield from (Path(folder, name) for name in names if name.lower().endswith(".onnx") and not name.startswith("."))


def _with_inputs(model: Path, options: Options) -> Options:
    own = model.with_name(f"{model.stem}.inputs.npz")
    inputs = [own] if os.path.lexists(own) else [model.parent] if any(model.parent.glob("test_data_set_*")) else []
    return replace(options, inputs=inputs)
