"""The smallest converted file that passes, on samples that the search did not use as well."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..engines.workers.heap import THREES
from ..experiment.observation import YES, Observation
from ..experiment.weights import Packing, Program, Recipe, Tried, Weights
from ..graph import external, quantised
from ..inputs.cover import Answered
from ..inputs.samples import Sample
from ..metrics import task
from ..records import Candidate, Measure, Repair
from ..report import words
from ..tolerance import Tolerance
from ..verdict.comparison import Comparison
from ..verdict.model import Model
from . import formats, tables
from .fix import Attempt, GaveUp

# The lowest of a few vectors says little of the lowest of all, so a file may take only part of what is allowed.
MOST_TAKEN, ENOUGH_VECTORS = 0.5, 1000
AS_SMALL = 1.15  # times a quantised model's own size
NEARBY = 6  # plans below the best so far, among which further flags are tried first
HELD_BACK = 3  # every third sample
MOST_SEARCHED, MOST_CHECKED = 64, 6  # samples in the search; files that get the whole check
SINGLE = "It was not checked on other inputs than the search used, since only one sample was given."


@dataclass(frozen=True)
class Found:
    packing: Packing
    recipe: Recipe
    model: Path  # the ONNX file that it is converted from
    program: Program


@dataclass(frozen=True, eq=False)
class _Way:
    weights: Weights
    recipe: Recipe
    size: int
    seen: Observation
    noise: float
    tables: Sequence[str]  # the nodes whose table is in 8 bits

    @property
    def label(self) -> str:
        kinds = Counter(f"{bits} bits" if bits else "floats" for _, (bits, _) in self.recipe.layers)
        layers = ", ".join(f"{count} in {kind}" for kind, count in sorted(kinds.items()))
        flags = self.weights.packing.label(self.recipe)
        parts = [
            f"layers: {layers}" if layers else "" if flags else "floats",
            flags,
            "tables in 8 bits" * bool(self.tables),
        ]
        return "; ".join(filter(None, parts))


def smallest(
    original: Model, first: Comparison, mended: Model, attempt: Attempt, name: str
) -> tuple[Repair, Found | None]:
    """`mended` is right on its target, which has float weights. `name` is for an ONNX file that has to be written."""
    oracle, given = mended.oracle, original.oracle.packing
    if original.random:
        raise GaveUp("The model has random ops, which cannot be frozen in a converted file. Give --fix an .onnx name.")
    assert given
    packing = given if oracle is original.oracle.lossless else given.beside(oracle.target.spec)
    calls, searched, held = _divided(original, first)
    tolerance = oracle.tolerance
    if attempt.is_quantised and not original.metrics:
        tolerance = task.for_steps(calls[0][1])
    weights = Weights(oracle, packing, oracle.build(*mended.question_on(calls)))
    search = _Search(tolerance, searched)
    is_lossy = bool(given.given.flags) or bool(quantised.nodes_of(original.graph))
    search.tried(weights, [Recipe()], ())
    if is_lossy and search.ways[0].seen.passes is YES:
        as_before = 0 if given.given.flags else AS_SMALL * original.file_bytes  # the user has not asked for more loss
        search.run(weights, mended, name, as_before)
    checks, chosen, found = list[str](), None, None
    for way in search.by_promise()[:MOST_CHECKED]:
        program, said = _checked(way, tolerance, searched, held)
        checks += said
        if program:
            chosen, found = way, Found(packing, way.recipe, way.weights.build.source.path, program)
            break
    metric, bound = _bound(search.ways[0].seen, tolerance)
    candidates = tuple(
        Candidate(way.label, way.size, _value(way.seen), way.seen.passes is YES, way is chosen)
        for way in search.ways
        if way.seen.differences
    )
    best = min(search.ways, key=lambda way: (not way.seen.differences, way.seen.score))
    remaining = () if chosen else (f"No file passes. The best has {_result(best.seen)}: {best.label}.",)
    changes = (
        [f"Gather ({words.listing(chosen.tables, 2)}): {tables.in_8_bits.description}"]
        if chosen and chosen.tables
        else []
    )
    return Repair(None, tuple(changes), tuple(checks), remaining, None, "", metric, bound, candidates), found


def _checked(way: _Way, tolerance: Tolerance, searched: list[int], held: list[int]) -> tuple[Program | None, list[str]]:
    """Converts as the user's command will. The file, if it passes on all samples and on each part; and the results."""
    weights = way.weights
    (final,) = weights.tried([weights.packed(way.recipe, anew=True)], tolerance, fill=THREES, doing="checking")
    program, runs = final.program, [final]
    if program and final.seen.passes is YES:
        for part in filter(None, (held, searched)):
            runs += weights.tried([lambda _: program], tolerance, part, doing="checking")
    if failed := next((run for run in runs if run.seen.passes is not YES), None):
        size = words.mebibytes(way.size)
        return None, [f"A file of {size} passed the search, and failed the check: {_result(failed.seen)}."]
    unused = f"On {len(held)} of them that the search did not use: {_result(runs[1].seen)}." if held else SINGLE
    return program, [f"Converted by the command below, on all samples: {_result(final.seen)}.", unused]


class _Search:
    def __init__(self, tolerance: Tolerance, calls: Sequence[int]) -> None:
        self.tolerance, self.calls, self.ways = tolerance, calls, list[_Way]()

    def run(self, weights: Weights, model: Model, name: str, small_enough: float) -> None:
        """Whole-model choices, and then a format for each layer."""
        packing, small = weights.packing, list[str]()
        recipes = [item for item in dict.fromkeys([packing.given, *packing.whole_model]) if item.flags]
        for some in (recipes[:2], recipes[2:]) if small_enough else [recipes]:
            if any(self.has_margin(way) and way.size <= small_enough for way in self.tried(weights, some, ())):
                return
        if changed := tables.with_small_tables(model.graph):
            external.save(changed[0], model.graph.folder, path := model.oracle.workspace.folder() / name)
            if self.has_margin(self.tried(other := weights.of_file(path), [Recipe()], changed[1])[0]):
                weights, small = other, changed[1]
        plans = formats.plans(weights, self.calls)
        enough = len(plans)
        for number, flags in enumerate(packing.for_layers):
            failing, reach = -1, NEARBY if number else enough + 1
            while (gap := min(enough - failing, reach)) > 1:
                steps, reach = sorted({enough - max(gap * third // 3, 1) for third in (1, 2)}), 3 * reach
                for step, way in zip(
                    steps, self.tried(weights, [Recipe(flags, plans[n]) for n in steps], small), strict=True
                ):
                    if step < enough:
                        failing, enough = (failing, step) if self.has_margin(way) else (step, enough)

    def tried(self, weights: Weights, recipes: Sequence[Recipe], small: Sequence[str]) -> list[_Way]:
        makers = [weights.packed(recipe) if recipe != Recipe() else lambda _: weights.exact for recipe in recipes]
        runs: list[Tried] = list(
            weights.tried(makers, self.tolerance, self.calls, doing=f"trying formats, {len(self.ways)} so far")
        )
        ways = [
            _Way(weights, recipe, run.size, replace(run.seen, expected={}, actual={}), run.noise, small)
            for recipe, run in zip(recipes, runs, strict=True)
        ]
        self.ways += ways
        return ways

    def has_margin(self, way: _Way) -> bool:
        """Whether it passes with room for inputs that nobody has seen. Floats may take some of the allowance too."""
        floats, bound = self.ways[0].seen.score, [item for item in way.seen.measures if item.least is not None]
        part = min(map(_part_to_take, bound), default=MOST_TAKEN)
        return way.seen.passes is YES and way.seen.score <= floats + part * (1 - floats)

    def by_promise(self) -> list[_Way]:
        """The smallest first, each clearly larger than the last, and floats at the end."""
        chosen: list[_Way] = []
        for way in sorted(filter(self.has_margin, self.ways[1:]), key=lambda way: (way.size, way.noise)):
            chosen += [way] * (not chosen or way.seen.score < chosen[-1].seen.score or way.size > 1.1 * chosen[-1].size)
        return [*chosen[: MOST_CHECKED - 1], *filter(self.has_margin, self.ways[:1])]


def _part_to_take(measure: Measure) -> float:
    """A share keeps one standard error between itself and its bound."""
    assert measure.least is not None
    if measure.metric in ("top1", "detections") and measure.least < 1:
        return max(1 - math.sqrt(measure.least / (1 - measure.least) / max(measure.count, 1)), 0)
    return MOST_TAKEN * (min(measure.count / ENOUGH_VECTORS, 1) ** 0.5 if measure.metric == "cosine" else 1)


def _divided(model: Model, first: Comparison) -> tuple[list[Answered], list[int], list[int]]:
    """All calls, and the numbers of those for the search and of those that are held back."""
    calls = list({id(call[0]): call for call in first.calls}.values())
    if not model.is_given_inputs:
        fresh = list({id(call[0]): call for call in model.generated(model.options.trials)}.values())
        return [*calls, *fresh], list(range(len(calls))), list(range(len(calls), len(calls) + len(fresh)))
    if len(calls) == 1 and (rows := _rows(model, calls[0][0])):
        calls = [*model.answered(rows), *calls]
        numbers = list(range(len(rows)))
    else:
        numbers = list(range(len(calls)))
    held = numbers[HELD_BACK - 1 :: HELD_BACK] or numbers[1:]
    searched = [number for number in numbers if number not in held]
    return calls, searched[:: -(-len(searched) // MOST_SEARCHED)], held


def _rows(model: Model, sample: Sample) -> list[Sample]:
    """One sample that is a batch, as several."""
    slots = model.chooser.slots
    counts = {np.shape(value)[:1] for value in sample.values.values()}
    is_open = all(slot.shape and len(slot.shape) > 1 and isinstance(slot.shape[0], str) for slot in slots.values())
    if len(counts) > 1 or not is_open or (count := counts.pop()[0]) < 2:
        return []
    return [
        replace(sample, values={name: value[n : n + 1] for name, value in sample.values.items()}) for n in range(count)
    ]


def _bound(seen: Observation, tolerance: Tolerance) -> tuple[str, float]:
    return next(
        ((item.metric, item.least) for item in seen.measures if item.least is not None), ("error", tolerance.rtol)
    )


def _value(seen: Observation) -> float:
    return next((item.value for item in seen.measures if item.least is not None), seen.error)


def _result(seen: Observation) -> str:
    if seen.failure or seen.unknown:
        return f"the target {words.failure(seen.failure)}" if seen.failure else seen.unknown
    bound = [words.measure(item) for item in seen.measures if item.least is not None]
    return "; ".join(bound) or f"an error of {words.share(seen.error)} of the scale"
