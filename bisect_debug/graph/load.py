"""Reading a model file, and refusing one that would give a wrong diagnosis."""

from __future__ import annotations

import mmap
from collections.abc import Iterable
from pathlib import Path

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from ..errors import CannotCheck
from ..files import require_apart
from . import external, walk
from .index import Graph

MAX_FILE_BYTES = 2**31 - 1  # protobuf's limit; larger models keep their weights as external data
MAX_NESTING = 24  # real models nest three or four bodies; protobuf itself gives up at about 32


def load(path: Path, outputs: Iterable[Path] = ()) -> Graph:
    """External data stays on disk. None of `outputs`, the files that will be written, may be that data."""
    model = _parse(path)
    data = external.data_files(model, path.parent)
    for output in outputs:
        require_apart(output, data)
    if walk.nesting(model.graph.node) > MAX_NESTING:
        raise CannotCheck(f"{path} nests bodies more than {MAX_NESTING} deep, which is the limit. Flatten some.")
    external.verify(model, path)
    graph = Graph(model, path.absolute().parent)
    if not graph.outputs:
        raise CannotCheck(f"{path} declares no output, so there is nothing to compare. Export it again.")
    return graph


def require_own_data(path: Path) -> None:
    """A model that is written to `path` may replace `path.data` only if that is the data of the model there now."""
    data = path.with_name(f"{path.name}.data")
    if data.exists() and data.stat().st_size:
        replaced = external.data_files(_parse(path), path.parent) if path.is_file() and path.stat().st_size else set()
        if data not in replaced:
            raise CannotCheck(f"{data} exists and does not belong to {path}, so it was left. Give --fix another name.")


def save_in_memory_model(model: object, path: Path) -> Path:
    if not isinstance(model, ModelProto):
        raise CannotCheck(f"The model must be a path or an onnx.ModelProto, not {type(model).__name__}.")
    if external.spans(model):
        raise CannotCheck("This ModelProto refers to external data and has no folder. Pass the model's path instead.")
    try:
        path.write_bytes(model.SerializeToString())
    except (EncodeError, ValueError):
        raise CannotCheck("This ModelProto is over 2 GB. Save it with external data and pass its path.") from None
    return path


def _parse(path: Path) -> ModelProto:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise CannotCheck(f"{path} is not a file. Give an .onnx file, or use `triage` for a folder.")
        if size > MAX_FILE_BYTES:
            raise CannotCheck(f"{path} is over 2 GB, the limit of one ONNX file. Save it with external data.")
        if not size:
            raise CannotCheck(f"{path} is empty. Download or export it again.")
        model = ModelProto()
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            memoryview(data) as view,
        ):
            start = data[:32]
            try:
                model.ParseFromString(view)  # type: ignore[arg-type]  # a view spares one copy of the weights
            except DecodeError:
                model.Clear()
    except OSError as error:
        raise CannotCheck(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if start.startswith(b"version https://git-lfs"):
        raise CannotCheck(f"{path} is a Git LFS pointer, not the model. Fetch it with `git lfs pull`.")
    if not model.HasField("graph") or not model.opset_import:
        if start[0] == 0x08:  # every exporter writes ir_version first
            raise CannotCheck(
                f"{path} starts like an ONNX model but is truncated or damaged, or nests bodies more than "
                f"{MAX_NESTING} deep. Download or export it again."
            )
        raise CannotCheck(f"{path} is not an ONNX model. Give the .onnx file that the exporter wrote.")
    return model
