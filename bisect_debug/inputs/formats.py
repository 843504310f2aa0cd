"""The files that inputs come in. None of them is ever unpickled."""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from google.protobuf.message import DecodeError
from numpy.lib import format as npy
from onnx import OptionalProto, SequenceProto, TensorProto, numpy_helper

from ..arrays import Array, Value, Values
from ..errors import CannotCheck
from .slots import Slot, bytes_of, require_within_limit

PICKLED = "holds pickled Python objects, which are never loaded. Save plain arrays with numpy.savez."


@contextmanager
def reading(path: Path, form: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotCheck(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except UnicodeDecodeError:
        raise CannotCheck(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        OverflowError,
        RuntimeError,
        DecodeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise CannotCheck(f"{path} is not {form}, or is damaged ({error}). Save it again.") from None


def read_npy(path: Path) -> Array:
    with reading(path, "a .npy file"), path.open("rb") as file:
        require_within_limit(str(path), _declared_bytes(file, str(path)))
        file.seek(0)
        return np.asarray(npy.read_array(file, allow_pickle=False))


def read_npz(path: Path) -> dict[str, Array]:
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        total, arrays = 0, {}
        members = [name for name in archive.namelist() if name.endswith(".npy") and not name.startswith("__MACOSX/")]
        for member in members:
            with archive.open(member) as file:
                total += _declared_bytes(file, f"{member[:-4]!r} in {path}")
        require_within_limit(str(path), total)
        for member in members:
            with archive.open(member) as file:
                arrays[member[:-4]] = npy.read_array(file, allow_pickle=False)
        return arrays


def write_npz(path: Path, arrays: Values) -> None:
    """`numpy.savez` takes names as keywords, and some tensor names clash with its own."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arrays.items():
            if not isinstance(value, np.ndarray):
                raise TypeError(f"{name!r} is no plain tensor, which is all that an .npz file holds")
            plain = value.astype(str) if value.dtype.kind == "O" else value
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(
                    file, plain.astype(np.float32) if plain.dtype.kind == "V" else plain, allow_pickle=False
                )


def read_pb(path: Path, slot: Slot | None) -> tuple[str, Value]:
    """The name stored in the file, and its value. Only `slot` can tell a sequence from a tensor."""
    with reading(path, "a TensorProto"):
        require_within_limit(str(path), path.stat().st_size)
        data = path.read_bytes()
        if slot and slot.optional:
            optional = OptionalProto.FromString(data)
            return optional.name, numpy_helper.to_optional(optional)
        if slot and slot.sequence:
            sequence = SequenceProto.FromString(data)
            return sequence.name, numpy_helper.to_list(sequence)
        tensor = TensorProto.FromString(data)
        if not tensor.data_type or tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError("it holds no tensor data")
        return tensor.name, numpy_helper.to_array(tensor)


def read_mnn_folder(folder: Path, slots: Mapping[str, Slot]) -> dict[str, Array]:
    """input.json lists names and shapes. Each input has a constant `value` there, or a NAME.txt of numbers."""
    index, arrays = folder / "input.json", {}
    with reading(index, 'JSON of the form {"inputs": [{"name": ..., "shape": [...]}]}'):
        require_within_limit(str(index), index.stat().st_size)
        for item in json.loads(index.read_text("utf-8-sig"))["inputs"]:
            name = item["name"]
            declared = slots[name].shape if name in slots else None
            if "shape" not in item and (declared is None or any(isinstance(dim, str) for dim in declared)):
                raise CannotCheck(f'{index} gives no "shape" for {name!r}, and the model does not fix one. Add it.')
            shape = item.get("shape", declared)
            if any(int(size) != float(size) or int(size) < 0 for size in shape):
                raise CannotCheck(f"{index} gives {name!r} the shape {shape}. Use whole numbers of 0 or more.")
            shape = [int(size) for size in shape]
            require_within_limit(f"{name!r} in {index}", bytes_of(shape, np.dtype(np.float64)))
            file = Path(f"{folder}/{name}.txt")
            if ".." in file.parts[len(folder.parts) :]:
                raise CannotCheck(f"{index} names {name!r}, whose file would lie outside {folder}. Use an .npz file.")
            arrays[name] = np.full(shape, float(item["value"])) if "value" in item else _read_numbers(file, shape)
    return arrays


def _read_numbers(path: Path, shape: list[int]) -> Array:
    with reading(path, "a list of numbers"):
        require_within_limit(str(path), path.stat().st_size)
        text = path.read_text("utf-8-sig")
    # The count settles whether a comma separates numbers: decimal commas would give too many.
    words, count = re.findall(r"[^\s,;\[\]]+", text), bytes_of(shape, np.dtype(np.uint8))
    try:
        numbers = np.array(words, np.float64)
    except ValueError:
        word = next(word for word in words if not _is_number(word))
        line = text.count("\n", 0, text.find(word)) + 1
        raise CannotCheck(
            f"{path}, line {line}: {word[:40]!r} is not a number. The file must hold only numbers."
        ) from None
    if len(words) != count:
        hint = " Write decimals with a point, not a comma." if re.search(r"\d,\d", text) else ""
        raise CannotCheck(f"{path} holds {len(words)} numbers, and the shape {shape} needs {count}.{hint}")
    if count and 2**53 <= np.abs(numbers).max() < 2**63 and all(word.lstrip("+-").isdecimal() for word in words):
        numbers = np.array(words, np.int64)
    return numbers.reshape(shape)


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _declared_bytes(file: IO[bytes], what: str) -> int:
    """From the header alone, so that an array past the limit is refused before any of it is read."""
    if file.read(1) == b"\x80":
        raise CannotCheck(f"{what} {PICKLED}")
    file.seek(0)
    header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = header(file)
    if dtype.hasobject:
        raise CannotCheck(f"{what} {PICKLED}")
    return bytes_of(shape, dtype)
