"""Completing a sample with generated inputs that the reference accepts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arrays import Array, Value, Values, is_float
from ..errors import CannotCheck
from ..graph.index import Graph
from ..options import Options
from .roles import Role, Uses
from .samples import Sample
from .shapes import RUNGS, Sizing, check_flags, choose_shapes
from .slots import bytes_of, require_within_limit, slots
from .values import FLOAT_RANGES, Context, Filling, fill, fill_as_told

MAX_GUESSES = 40
SEQUENCE_ITEMS = 3
STRUCTURAL = ("selector", "length", "position", "count", "axis")  # --fill leaves these valid
TRIAL_STRETCHES = (1, 2, 0.5, 1.5, 0.75)


class Rejected(Exception):
    """The reference loads the model and fails on these inputs."""


class Chooser:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options, self.slots = graph, options, slots(graph)
        self.accepted_in: dict[int, tuple[Sizing, Filling]] = {}  # by trial
        check_flags(self.slots, options)

    @cached_property
    def uses(self) -> Uses:
        return Uses(self.graph)

    @cached_property
    def roles(self) -> dict[str, Role]:
        roles = {name: self.uses.role(slot, others=len(self.slots) > 1) for name, slot in self.slots.items()}
        if all(role.purpose == "control" for role in roles.values()):
            return {name: replace(role, purpose="data") for name, role in roles.items()}
        return roles

    def complete(self, given: Sample, trial: int, run: Callable[[Values], Values]) -> tuple[Sample, Values]:
        """The whole sample and the reference's outputs on it. Later trials vary the values and sizes."""
        if given.values.keys() >= self.slots.keys():
            self.accepted_in.setdefault(trial, (Sizing(), Filling()))
            return given, run(given.values)
        tried: set[str] = set()
        reasons: list[str] = []
        fallback: tuple[Sample, Values] | None = None
        guesses = self._guesses(trial)
        pending: list[tuple[Sizing, Filling]] = []
        while len(tried) < MAX_GUESSES and (guess := pending.pop() if pending else next(guesses, None)):
            sizing, filling = guess
            sample = self.generate(given, (trial,), sizing, filling)
            signature = repr([(name, _outline(sample.values[name]), sample.origins[name]) for name in self.slots])
            if signature in tried:
                continue
            tried.add(signature)
            try:
                outputs = run(sample.values)
            except Rejected as rejection:
                reasons.append(str(rejection))
                pending += _hinted(str(rejection), sizing, filling)
                continue
            if not (share := _nan_share(outputs)):
                self.accepted_in.setdefault(trial, guess)
                return sample, outputs
            if share < 0.5 and fallback is None:
                fallback, fallback_guess = (sample, outputs), guess
            reasons.insert(0, "its outputs are NaN")
            pending = [(sizing, replace(filling, floats=mode)) for mode in range(len(FLOAT_RANGES) - 1, 0, -1)]
            guesses = iter(())
        missing = [name for name in self.slots if name not in given.values]
        advice = f"Supply {', '.join(f'{name!r} ({self.slots[name]})' for name in missing)} with --inputs FILE.npz"
        if fallback:
            self.accepted_in.setdefault(trial, fallback_guess)
            fallback[0].notes.append(f"Some outputs are NaN on every input that was tried. {advice}.")
            return fallback
        raise CannotCheck(
            f"The reference rejects all {len(tried)} sets of inputs that were generated: {reasons[0]}\n"
            f"{advice}, or guide the choice with --shape, --dim and --range."
        )

    def _guesses(self, trial: int) -> Iterator[tuple[Sizing, Filling]]:
        sizing, filling = self.accepted_in.get(0, (Sizing(), Filling()))
        if trial:
            stretch = sizing.stretch * TRIAL_STRETCHES[trial % len(TRIAL_STRETCHES)]
            other = replace(sizing, batch=(2, 1, 3)[trial % 3], past=0 if trial % 2 else sizing.past)
            yield replace(other, stretch=stretch), replace(filling, choice=trial)
            yield replace(sizing, stretch=stretch), filling
            yield other, filling
        yield sizing, filling
        yield replace(sizing, batch=1), filling
        yield replace(sizing, past=0), filling
        yield replace(sizing, batch=1, past=0), replace(filling, choice=1)
        for batch in (2, 1):
            yield from ((Sizing(rung, batch), filling) for rung in range(1, RUNGS))
        yield from ((Sizing(rank=rank), filling) for rank in (4, 3, 1, 0))
        yield Sizing(batch=1, stretch=0), filling
        yield sizing, replace(filling, narrow=True)
        yield sizing, replace(filling, floats=1)

    def shapes(self, given: Sample, sizing: Sizing) -> dict[str, tuple[int, ...]]:
        known = {name: value.shape for name, value in given.values.items() if isinstance(value, np.ndarray)}
        return choose_shapes(self.slots, self.roles, known, self.options, sizing)

    def generate(self, given: Sample, draw: tuple[int, ...], sizing: Sizing, filling: Filling) -> Sample:
        options, roles, shapes = self.options, self.roles, self.shapes(given, sizing)
        total = sum(bytes_of(shapes[name], slot.dtype) for name, slot in self.slots.items())
        require_within_limit("The generated inputs", total)
        context = Context(
            shapes, self._length(shapes), self._past(shapes), np.random.default_rng([options.seed, *draw])
        )
        sample = Sample(made := dict(given.values), dict(given.origins), list(given.notes))
        for name, slot in self.slots.items():
            if name in given.values:
                continue
            items = []
            for _ in range(SEQUENCE_ITEMS if slot.sequence else 1):
                told = options.fill != "random" and roles[name].purpose not in STRUCTURAL and slot.dtype.kind != "O"
                if told or name in options.ranges:
                    values, words = fill_as_told(slot, roles[name], options.fill, options.ranges.get(name), context)
                else:
                    values, words = fill(slot, roles[name], filling, context)
                items.append(np.array(values, order="C").astype(slot.dtype, copy=False))
            made[name], sample.origins[name] = items if slot.sequence else items[0], f"generated: {words}"
        return sample

    def _dynamic_sizes(self, shapes: Mapping[str, tuple[int, ...]], purposes: tuple[str, ...]) -> list[int]:
        """The last dynamic size of each input that has one of these purposes, the batch aside."""
        found = []
        for name, slot in self.slots.items():
            axes = [axis for axis, dim in enumerate(slot.shape or ()) if isinstance(dim, str) and "batch" not in dim]
            if self.roles[name].purpose in purposes and axes and (axes[-1] or "seq" in str(slot)):
                found.append(shapes[name][axes[-1]])
        return found

    def _length(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        for node in self.graph.nodes:
            if node.op_type in ("GRU", "LSTM", "RNN") and node.input[0] in shapes and node.input[4:5] and node.input[4]:
                return shapes[node.input[0]][0]
        main = [shapes[name] for name, role in self.roles.items() if role.purpose in ("index", "data") and shapes[name]]
        fixed = [shape[min(1, len(shape) - 1)] for shape in main]
        return next(iter([*self._dynamic_sizes(shapes, ("index", "data")), *fixed]), 4)

    def _past(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        return next(iter(self._dynamic_sizes(shapes, ("cache",))), 0)


def weak_outputs(outputs: Values) -> list[str]:
    """Outputs on which almost any engine would agree."""

    def weak(values: Array) -> bool:
        if not values.size or (values.size > 1 and (values == values.flat[0]).all()):
            return True
        sizes = np.abs(values.astype(np.float32)) if is_float(values) else None
        return sizes is not None and bool(((sizes < 1e-4) | (np.abs(sizes - 1) < 1e-4)).all())

    return [name for name, values in outputs.items() if isinstance(values, np.ndarray) and weak(values)]


def _hinted(message: str, sizing: Sizing, filling: Filling) -> list[tuple[Sizing, Filling]]:
    """What the reference's complaint suggests trying next."""
    if re.search("out of (data )?(bounds|range)|[Ii]nvalid index", message):
        return [(sizing, replace(filling, narrow=True))]
    if "division by zero" in message.lower():
        return [(sizing, replace(filling, floats=1))]
    if sizing.stretch == 1 and not sizing.rung and (clash := re.search(r"(\d+) by (\d+)", message)):
        small, large = sorted(map(int, clash.groups()))
        ratios = [large / small, small / large] if small else []
        return [(replace(sizing, stretch=ratio), filling) for ratio in reversed(ratios) if ratio < 100]
    return []


def _nan_share(outputs: Values) -> float:
    shares = [float(np.isnan(values).mean()) for values in outputs.values() if is_float(values) and values.size]
    return max(shares, default=0.0)


def _outline(value: Value) -> object:
    """With its origin, this tells one guess from another."""
    return (value.shape, value.tolist()) if isinstance(value, np.ndarray) and value.size == 1 else np.shape(value)
