"""Settings for each model, from a TOML file of `[models."PATTERN"]` tables."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..errors import CannotCheck, suggest
from .zoo import Job

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in kinds


def _table_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(test, value.values()))


def _list_of(*kinds: type, length: int | None = None) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(_is(*kinds), value)) and length in (None, len(value))


PATHS = ("inputs", "against", "tokenizer", "custom_op_libraries")
SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(("reference", "target", "convert_args", "fill", "against", "tokenizer"), (_is(str), "a string")),
    **dict.fromkeys(("rtol", "atol", "timeout", "max_time"), (_is(int, float), "a number")),
    **dict.fromkeys(("seed", "trials", "memory_mb", "sample_rate"), (_is(int), "a whole number")),
    **dict.fromkeys(("skip", "all_faults", "bgr"), (_is(bool), "true or false")),
    "inputs": (lambda value: _is(str)(value) or _list_of(str)(value), "a path or a list of paths"),
    "metric": (lambda value: _is(str)(value) or _list_of(str)(value), "a string or a list of them"),
    **dict.fromkeys(("mean", "std"), (lambda v: _is(int, float)(v) or _list_of(int, float)(v), "one or more numbers")),
    "custom_op_libraries": (_list_of(str), "a list of paths"),
    "shapes": (_table_of(_list_of(int)), "like { x = [1, 3, 224, 224] }"),
    "dims": (_table_of(_is(int)), "like { batch = 1 }"),
    "ranges": (_table_of(_list_of(int, float, length=2)), "like { x = [0, 1] }"),
}


def configured(jobs: Sequence[Job], path: Path) -> tuple[list[Job], list[str]]:
    """The jobs that are not skipped, and notes. A later table overrides an earlier one."""
    tables, result, used, skipped = _read(path), [], set(), []
    for job in jobs:
        settings: dict[str, Any] = {}
        for pattern in tables:
            if (
                job.name == pattern
                or fnmatchcase(job.name, pattern)
                or fnmatchcase(job.path.as_posix(), f"*/{pattern}")
            ):
                used.add(pattern)
                settings.update(tables[pattern])
        if settings.pop("skip", False):
            skipped.append(job.name)
        else:
            result.append(replace(job, options=replace(job.options, **settings)))
    notes = [f"No model matches {pattern!r} in {path}." for pattern in tables if pattern not in used]
    return result, notes + [f"Skipped, as {path} says: {', '.join(skipped)}."] * bool(skipped)


def _read(path: Path) -> dict[str, dict[str, Any]]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CannotCheck(f"Cannot read {path} as UTF-8 TOML: {error}.") from None
    tables = document.pop("models", {})
    if document or not _table_of(_is(dict))(tables):
        raise CannotCheck(f'{path} may hold only tables like [models."NAME.onnx"]. Use [models."*"] for every model.')
    return {
        pattern: dict(_setting(path, pattern, *item) for item in table.items()) for pattern, table in tables.items()
    }


def _setting(path: Path, pattern: str, key: str, value: Any) -> tuple[str, Any]:
    name = "all_faults" if key == "all" else key.replace("-", "_")
    if name not in SETTINGS:
        hint = f' Quote a name with a dot: [models."{pattern}.{key}"].' if isinstance(value, dict) else ""
        raise CannotCheck(f"{path}: {pattern!r} has no setting {key!r}.{hint or suggest(name, SETTINGS)}")
    test, form = SETTINGS[name]
    if not test(value):
        raise CannotCheck(f"{path}: {key} of {pattern!r} must be {form}, not {value!r}.")
    if name in PATHS:
        folder = path.absolute().parent
        value = folder / value if isinstance(value, str) else [folder / item for item in value]
    return name, value
