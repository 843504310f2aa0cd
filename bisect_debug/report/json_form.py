"""Records to JSON and back. JSON has no infinity, so an unbounded error is written as null."""

from __future__ import annotations

import dataclasses
import json
import math
import types
import typing
from pathlib import Path
from typing import Any, TypeVar

from ..errors import CannotCheck
from ..options import PathLike
from ..records import Report, Triage

SCHEMA = 1
T = TypeVar("T")


def plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {item.name: plain(getattr(value, item.name)) for item in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def rebuild(kind: type[T], data: Any) -> T:
    """Raises `TypeError` if `data` is not of that shape. Fields that it lacks take their defaults."""
    return typing.cast(T, _rebuild(kind, data))


def _rebuild(kind: Any, data: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if data is None else _rebuild(arguments[0], data)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(data, dict):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _rebuild(hints[name], value) for name, value in data.items() if name in hints})
    if origin is tuple and isinstance(data, list):
        return tuple(_rebuild(arguments[0], item) for item in data)
    if origin is dict and isinstance(data, dict):
        return {key: _rebuild(arguments[1], item) for key, item in data.items()}
    if kind is float and isinstance(data, (int, float, types.NoneType)):
        return math.inf if data is None else data
    if data in arguments if origin is typing.Literal else type(data) is kind:
        return data
    raise TypeError(f"{str(data)[:40]!r} is not a valid {getattr(kind, '__name__', kind)}")


def dumps(record: Any) -> str:
    return json.dumps({"schema": SCHEMA, **plain(record)}, indent=1) + "\n"


def read_report(path: PathLike) -> Report | Triage:
    """Open a report that `--json` wrote, in this release or an earlier one."""
    try:
        data = json.loads(Path(path).read_bytes())
        if data["schema"] > SCHEMA:
            raise CannotCheck(f"{path} has schema {data['schema']}, from a newer release. Upgrade bisect_debug.")
        return rebuild(Triage, data) if "causes" in data else rebuild(Report, data)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise CannotCheck(f"{path} cannot be opened as a report: {error}") from None
