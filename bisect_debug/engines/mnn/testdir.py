"""The folder that `MNNConvert --testdir` reads: input.json, and one file of numbers a tensor."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...arrays import Array


def write_inputs(folder: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> None:
    """MNN opens `folder/NAME.txt`, so a name with slashes needs subfolders. None may lead out of `folder`."""
    folder.mkdir()
    for name, array in feeds.items():
        file = Path(f"{folder}/{name}.txt")
        try:
            if ".." in name.replace("\\", "/").split("/") or not file.resolve().is_relative_to(folder.resolve()):
                raise ValueError
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(exist_ok=False)
        except (OSError, ValueError):
            raise ValueError(f"MNN's test folder has no file name for the input {name!r}") from None
        file.write_text(numbers(array))
    (folder / "input.json").write_text(index(feeds, outputs))


def index(feeds: Mapping[str, Array], outputs: Sequence[str]) -> str:
    inputs = [{"name": name, "shape": list(array.shape)} for name, array in feeds.items()]
    return json.dumps({"inputs": inputs, "outputs": list(outputs)}, indent=1)


def numbers(array: Array) -> str:
    return "%.10g\n" * array.size % tuple(array.astype(np.float64).ravel().tolist())
