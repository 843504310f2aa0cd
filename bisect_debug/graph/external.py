"""Weights that lie outside the model file."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto, TensorProto

from ..errors import CannotCheck
from . import walk

CHUNK = 16 << 20
ALIGNMENT = 4096  # lets an engine map a tensor instead of copying it


@dataclass(frozen=True)
class Span:
    location: str
    offset: int
    length: int


def spans(model: ModelProto) -> list[tuple[TensorProto, Span]]:
    return [
        (tensor, _span(tensor)) for tensor in walk.all_tensors(model) if tensor.data_location == TensorProto.EXTERNAL
    ]


def loaded(tensor: TensorProto, folder: Path | None) -> TensorProto:
    """With its data inside. onnx's own reader refuses the links of the Hugging Face cache, which `verify` allows."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return tensor
    span = _span(tensor)
    with (Path(folder or "") / span.location).open("rb") as file:
        file.seek(span.offset)
        return TensorProto(
            name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=file.read(span.length)
        )


def _span(tensor: TensorProto) -> Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        return Span(
            entries["location"], int(entries.get("offset") or 0), int(entries.get("length") or stored_bytes(tensor))
        )
    except (KeyError, ValueError):
        raise CannotCheck(f"The external data entry of {tensor.name!r} is damaged. Export it again.") from None


def data_files(model: ModelProto, folder: Path) -> set[Path]:
    return {folder / span.location for _, span in spans(model)}


def stored_bytes(tensor: TensorProto) -> int:
    """By the type's name: numpy's widths differ from the file's for packed types, and with onnx's version."""
    kind = TensorProto.DataType.Name(tensor.data_type)
    named = re.search(r"\d+", kind)
    bits = int(named[0]) if named else {"FLOAT": 32, "DOUBLE": 64}.get(kind, 8)
    return math.ceil(math.prod(tensor.dims) * bits / 8)


def verify(model: ModelProto, path: Path) -> None:
    """MNN converts missing or short data to wrong weights without a word, so this comes first."""
    # The Hugging Face cache links both the model and its data into one other folder.
    homes = (path.absolute().parent.resolve(), path.resolve().parent)
    for tensor, span in spans(model):
        file = path.parent / span.location
        if Path(span.location).is_absolute() or not any(file.resolve().is_relative_to(home) for home in homes):
            raise CannotCheck(
                f"The external data of {tensor.name!r} points outside the model's folder: {span.location!r}. "
                "Save the model again with its data beside it."
            )
        if not file.is_file():
            raise CannotCheck(f"The external data file {file} is missing. Put it beside the model.")
        needed, size = span.offset + max(span.length, stored_bytes(tensor)), file.stat().st_size
        if size < needed or span.offset < 0:
            raise CannotCheck(
                f"The external data file {file} is short: {size} bytes, and {tensor.name!r} needs {needed}. "
                "Download it again (`git lfs pull` if it is a Git LFS pointer)."
            )


def save(model: ModelProto, folder: Path | None, path: Path) -> None:
    copy_data(model, folder, path)
    path.write_bytes(model.SerializeToString())


def copy_data(model: ModelProto, folder: Path | None, path: Path) -> None:
    """Put just the external data that `model` uses beside `path`. Points its tensors at that copy."""
    if tensors := spans(model):
        assert folder is not None
        data = path.with_name(path.name + ".data")
        with data.open("wb") as copy:
            for tensor, span in tensors:
                copy.write(bytes(-copy.tell() % ALIGNMENT))
                del tensor.external_data[:]
                for key, value in (("location", data.name), ("offset", copy.tell()), ("length", span.length)):
                    tensor.external_data.add(key=key, value=str(value))
                with (folder / span.location).open("rb") as source:
                    source.seek(span.offset)
                    for start in range(0, span.length, CHUNK):
                        copy.write(source.read(min(CHUNK, span.length - start)))
