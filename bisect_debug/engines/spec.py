"""Which engine a worker is to load, and how."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class EngineSpec:
    name: str
    adapter: str  # module:class
    options: tuple[tuple[str, str], ...] = ()
    python: str = ""  # the interpreter of another environment
    converted: str = ""  # a converted file that stands for the whole model
    ssh: str = ""  # the machine that it runs on; `python` is then a path there
    converter: EngineSpec | None = None  # another worker, which converts much faster
    others: tuple[str, ...] = ()  # further interpreters, whose versions of the engine each finding is tried on
    exact: tuple[tuple[str, str], ...] = ()  # where its options store weights in fewer bits: those that do not
    packing: str = ""  # module:class of its `Packing`
    shown: str = ""  # stands for `python` in reports

    @property
    def lossless(self) -> EngineSpec | None:
        """The same with float weights; None if it has those already."""
        return replace(self.with_options(self.exact), exact=(), converted="") if self.exact else None

    def option(self, key: str) -> str:
        return dict(self.options).get(key, "")

    def with_option(self, key: str, value: str) -> EngineSpec:
        return self.with_options([(key, value)])

    def with_options(self, options: Sequence[tuple[str, str]]) -> EngineSpec:
        """Its converter gets those that it has too."""
        native = self.converter and self.converter.with_options(
            [item for item in options if item[0] in dict(self.converter.options)]
        )
        return replace(self, options=tuple(sorted({**dict(self.options), **dict(options)}.items())), converter=native)

    def without(self, key: str) -> EngineSpec:
        return replace(self, options=tuple(item for item in self.options if item[0] != key))
