"""What flows along a graph's edges. Importing this does not import numpy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
Value: TypeAlias = Any  # an Array; a list for an ONNX sequence; None for an empty optional
Values: TypeAlias = Mapping[str, Value]


class Lazy(Mapping[str, Value]):
    """Values that are fetched anew each time, so that hundreds of samples need not lie in memory."""

    def __init__(self, names: Iterable[str], fetch: Callable[[str], Value]) -> None:
        self._names, self._fetch = dict.fromkeys(names), fetch

    def __getitem__(self, name: str) -> Value:
        if name not in self._names:
            raise KeyError(name)
        return self._fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def size_in_bytes(value: Value) -> int:
    return sum(map(size_in_bytes, value)) if isinstance(value, list) else int(getattr(value, "nbytes", 0))


def is_float(value: Value) -> bool:
    """Also true for bfloat16 and the 8-bit floats, which numpy files under another kind."""
    return hasattr(value, "dtype") and "float" in value.dtype.name


def same_type(actual: Value, expected: Value) -> Value:
    """An engine may compute in a narrower type than the model declares."""
    import numpy as np

    with np.errstate(all="ignore"):
        both = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
        return actual.astype(expected.dtype, copy=False) if both else actual


def type_text(value: Value) -> str:
    if isinstance(value, list):
        return f"sequence of {len(value)}"
    if not hasattr(value, "dtype"):
        return "none" if value is None else type(value).__name__
    return f"{'string' if value.dtype.kind in 'OU' else value.dtype.name}[{','.join(map(str, value.shape))}]"
