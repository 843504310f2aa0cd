"""The file that `--compressionParamsFile` names. MNN goes on without a word past any part that it cannot use."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import CannotCheck, suggest

DEFAULT_BITS = 8
# Of MNN's compression.proto: each field that is read here, by number, with its name in JSON and its own fields.
_WEIGHT = {2: ("bits", None), 6: ("asymmetric", None), 7: ("blockSize", None)}
_LAYER = {2: ("weight", _WEIGHT), 3: ("output", {}), 6: ("opName", None), 7: ("subgraphName", None)}
_PIPELINE = {1: ("version", None), 2: ("algo", {2: ("quantParams", {4: ("layer", _LAYER)}), 3: ("pruneParams", {})})}
_REPEATED = ("algo", "layer", "weight", "output")


@dataclass(frozen=True)
class Plan:
    path: Path
    bits: dict[tuple[str, str], int]  # by subgraph and op; 0 for floats
    entries: dict[tuple[str, str], dict[str, Any]]  # all that it says of their weights
    activations: bool  # it holds their scales too, as from calibration

    def require_applied(self, layers: Collection[tuple[str, str]]) -> None:
        """`layers` are the converted model's ops that have weights to quantise."""
        for _, name in sorted(self.bits.keys() - set(layers)):
            raise CannotCheck(
                f"{self.path} names the layer {name!r}, which the converted model does not have, so MNN ignores it."
                f"{suggest(name, [op for _, op in layers])} Given a .json file that does not exist yet, MNNConvert "
                "writes the model's layers there."
            )


def read_plan(path: Path) -> Plan:
    try:
        data = path.read_bytes()
        if path.suffix == ".json":
            pipeline = json.loads(data.decode(), object_hook=lambda item: {_camel(k): v for k, v in item.items()})
        else:
            pipeline = _message(data, _PIPELINE)
        if "version" not in pipeline:
            raise ValueError('it has no "version"')
        steps = pipeline.get("algo", [])
        layers = [layer for step in steps for layer in step.get("quantParams", {}).get("layer", [])]
        if not layers and not any("pruneParams" in step for step in steps):
            raise ValueError("it lists no layer")
        if any("opName" not in layer and "output" not in layer for layer in layers):
            raise ValueError('a layer has no "opName"')
        named = [layer for layer in layers if "opName" in layer and layer.get("weight")]
        entries = {
            (layer.get("subgraphName", ""), layer["opName"]): {"name": "", **layer["weight"][0]} for layer in named
        }
        bits = {key: int(weight.get("bits", DEFAULT_BITS)) for key, weight in entries.items()}
    except (OSError, ValueError, TypeError, AttributeError, LookupError) as error:
        raise unreadable(path, str(error)) from None
    return Plan(path, bits, entries, any("output" in layer for layer in layers))


def unreadable(path: Path, reason: str) -> CannotCheck:
    form = "JSON" if path.suffix == ".json" else "a protobuf message, since its name does not end in .json"
    return CannotCheck(f"MNN cannot use {path} ({reason}), and would convert without it. It reads it as {form}.")


def _camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(map(str.capitalize, rest))


def _message(data: bytes, schema: dict[int, Any]) -> dict[str, Any]:
    """The binary form, as its JSON form would be. A worker's environment need not have protobuf."""
    message: dict[str, Any] = {}
    stream = iter(data)
    for first in stream:
        number, form = divmod(_varint(first, stream), 8)
        size = {1: 8, 5: 4}[form] if form not in (0, 2) else _varint(next(stream, 128), stream)
        raw = bytes(byte for _, byte in zip(range(size), stream, strict=False)) if form else b""
        if form and len(raw) < size:
            raise ValueError("it is cut short")
        if number in schema:
            name, fields = schema[number]
            value = _message(raw, fields) if fields is not None else raw.decode() if form else size
            value = bool(value) if name == "asymmetric" else value
            message[name] = [*message.get(name, ()), value] if name in _REPEATED else value
    return message


def _varint(byte: int, stream: Iterator[int]) -> int:
    value, shift = byte & 127, 7
    while byte & 128:
        if (byte := next(stream, -1)) < 0:
            raise ValueError("it is cut short")
        value, shift = value | (byte & 127) << shift, shift + 7
    return value
