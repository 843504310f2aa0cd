"""Messages between the program and a worker. They do not depend on either side's versions, and nothing in them is run.

A message is one line, MARK and then JSON, followed by the raw bytes of its arrays. Lines without the mark, such as
the banner of a login shell, are skipped.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import IO, Any

from ..protocol import CannotExchange

MARK = b"\x02bisect-debug "
UNASKED = 0  # the number of a message that answers no request


@dataclass(frozen=True)
class Message:
    """The stream is in step once this has been read, whether or not its arrays can be rebuilt here."""

    number: int
    header: Any
    blocks: list[bytearray]

    def content(self) -> Any:
        return _decoded(self.header, self.blocks)


def encode(number: int, content: Any) -> list[Any]:
    """The buffers to write. Raises `CannotExchange` for a value that has no form on the wire."""
    blocks: list[Any] = []
    header = _encoded(content, blocks)
    return [MARK + json.dumps([number, [len(block) for block in blocks], header]).encode() + b"\n", *blocks]


def write(stream: IO[bytes], buffers: list[Any]) -> None:
    for buffer in buffers:
        stream.write(buffer)
    stream.flush()


def read(stream: IO[bytes]) -> Message:
    """Raises `EOFError` if the other side has gone, even in the middle of a message."""
    while MARK not in (line := stream.readline()) or not line.endswith(b"\n"):
        if not line:
            raise EOFError
    number, sizes, header = json.loads(line.partition(MARK)[2])
    blocks = [bytearray(size) for size in sizes]
    for block in blocks:
        if stream.readinto(block) != len(block):  # type: ignore[attr-defined]
            raise EOFError
    return Message(number, header, blocks)


def _encoded(value: Any, blocks: list[Any]) -> Any:
    """Every JSON object in the result is a tagged value, so no name in a model can be taken for a tag."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, (list, tuple)):
        return [_encoded(item, blocks) for item in value]
    if isinstance(value, dict):
        return {"map": [[_encoded(key, blocks), _encoded(item, blocks)] for key, item in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    import numpy as np

    if not isinstance(value, (np.ndarray, np.generic)):
        raise CannotExchange(f"a {type(value).__name__} cannot be passed to or from an engine")
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        return {"objects": _encoded(array.ravel().tolist(), blocks), "shape": array.shape}
    little = array.astype(array.dtype.newbyteorder("<")) if array.dtype.byteorder == ">" else array
    blocks.append(np.ascontiguousarray(little).reshape(-1).view(np.uint8).data)
    return {"array": array.dtype.name, "shape": array.shape, "block": len(blocks) - 1}


def _decoded(value: Any, blocks: list[bytearray]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, blocks) for item in value]
    if not isinstance(value, dict):
        return value
    if "map" in value:
        return {_decoded(key, blocks): _decoded(item, blocks) for key, item in value["map"]}
    if "bytes" in value:
        return bytes.fromhex(value["bytes"])
    import numpy as np

    if "objects" in value:
        return np.fromiter(_decoded(value["objects"], blocks), object).reshape(value["shape"])
    try:
        if not hasattr(np, value["array"]) and value["array"] != "bool":
            import ml_dtypes  # noqa: F401  # teaches numpy the narrow types by name
        return np.frombuffer(blocks[value["block"]], np.dtype(value["array"])).reshape(value["shape"])
    except (ImportError, TypeError, ValueError):
        raise CannotExchange(f"{value['array']} tensors need the package ml_dtypes on both sides") from None
