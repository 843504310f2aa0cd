"""A tolerance under which some outputs pass by a metric, over all calls, and not element by element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Values, is_float, type_text
from ..errors import CannotCheck, suggest
from ..records import Difference, Measure
from ..tolerance import Tolerance, compare
from . import detections, scores
from .spec import Metric

SHOWN = (Metric("top1", None), Metric("cosine", None))
STEPS = Metric("overall cosine", 0.99)
MOST_SHOWN = 3  # outputs

Rule = tuple[Metric, tuple[str, ...]]  # and the outputs that it reads together


@dataclass(frozen=True)
class Task(Tolerance):
    rules: tuple[Rule, ...] = ()


def for_task(plain: Tolerance, metrics: Sequence[Metric], example: Values, *, is_lossy: bool) -> Tolerance:
    """`example` holds the reference's values of all that is compared. A lossy target is always measured."""
    rules = [rule for metric in metrics for rule in _rules(metric, example)]
    given = {(metric.kind, names) for metric, names in rules}
    for name in [name for name, value in example.items() if is_float(value)][: MOST_SHOWN * is_lossy]:
        rules += [(m, (name,)) for m in SHOWN if (m.kind, (name,)) not in given and _suits(m, (name,), example)]
    return with_rules(plain, rules) if rules else plain


def for_steps(example: Values) -> Tolerance:
    """For a quantised model in which no node is wrong: a value that rounds the other way moves all that follows it."""
    return with_rules(Tolerance(), [(STEPS, (name,)) for name, value in example.items() if is_float(value)])


def with_rules(tolerance: Tolerance, rules: Sequence[Rule]) -> Task:
    return Task(**{**vars(tolerance), "rules": (*getattr(tolerance, "rules", ()), *rules)})


def judge(expected: Values, actual: Values, tolerance: Tolerance) -> tuple[tuple[Difference, ...], tuple[Measure, ...]]:
    """One call: a difference for each of `actual`."""
    differences = tuple(compare(name, expected[name], actual[name], tolerance) for name in actual)
    if not isinstance(tolerance, Task):
        return differences, ()
    fitting = {item.name for item in differences if item.status != "shape"}
    measures = tuple(
        Measure(metric.kind, names, *score, metric.least)
        for metric, names in tolerance.rules
        if (metric.kind == "detections" or fitting.issuperset(names)) and actual.keys() >= set(names)
        if (score := _score(metric, names, expected, actual))
    )
    named = {name: item.metric for item in measures if item.least is not None for name in item.outputs}
    return decided((replace(item, metric=named.get(item.name, "")) for item in differences), measures), measures


def decided(differences: Iterable[Difference], measures: Sequence[Measure]) -> tuple[Difference, ...]:
    """A metric with a bound decides for its outputs."""

    def one(item: Difference) -> Difference:
        bound = [m for m in measures if item.name in m.outputs and m.least is not None]
        if not item.metric:
            return item
        status = "agrees" if all(m.passes for m in bound) else "value"
        return replace(item, status=status, score=max(m.share_taken for m in bound))  # type: ignore[arg-type]

    return tuple(map(one, differences))


def pooled(measures: Iterable[Measure]) -> tuple[Measure, ...]:
    """Over several calls: the lowest cosine, and the mean of any other."""
    groups: dict[Measure, list[Measure]] = {}
    for item in measures:
        groups.setdefault(replace(item, value=0, count=0), []).append(item)

    def together(key: Measure, group: list[Measure]) -> Measure:
        count = sum(item.count for item in group)
        mean = math.fsum(item.value * item.count for item in group) / count if count else 1.0
        return replace(
            key, value=min(item.value for item in group) if key.metric.endswith("cosine") else mean, count=count
        )

    return tuple(together(*item) for item in groups.items())


def _rules(metric: Metric, example: Values) -> Iterator[Rule]:
    if metric.outputs:
        groups = [(metric.outputs,) if metric.outputs in example else tuple(map(str.strip, metric.outputs.split("+")))]
        for name in (name for name in groups[0] if name not in example):
            raise CannotCheck(f"--metric names {name!r}, which is no output of the model.{suggest(name, example)}")
    else:
        groups = [(name,) for name in example]
    if not (suited := [names for names in groups if _suits(metric, names, example)]) and not metric.outputs:
        suited = [names for names in [tuple(example)] if _suits(metric, names, example)]
    if not suited:
        types = ", ".join(f"{name} {type_text(example[name])}" for names in groups[:4] for name in names)
        raise CannotCheck(f"The metric {metric.kind} does not suit {types}. Give another, or a function of your own.")
    return ((metric, names) for names in suited)


def _suits(metric: Metric, names: tuple[str, ...], example: Values) -> bool:
    return bool(metric.function or _score(metric, names, example, example))


def _score(metric: Metric, names: tuple[str, ...], expected: Values, actual: Values) -> scores.Score | None:
    right, other = ([values[name] for name in names] for values in (expected, actual))
    if metric.function:
        try:
            value = float(metric.function(*(_copied(side) for side in (right, other))))
        except Exception as error:
            raise CannotCheck(f"The metric {metric.kind} fails, or gives no number: {error!r}.") from None
        return -math.inf if math.isnan(value) else value, 1
    if not all(isinstance(value, np.ndarray) for value in (*right, *other)):
        return None
    with np.errstate(all="ignore"):
        if metric.kind == "detections":
            return detections.matched(right, other)
        if metric is STEPS:
            return scores.cosine(right[0].ravel(), other[0].ravel())
        measure = scores.top1 if metric.kind == "top1" else scores.cosine
        return measure(right[0], other[0]) if len(names) == 1 else None


def _copied(arrays: list[object]) -> object:
    """The user's function may write to what it is given."""
    copies = [value.copy() if isinstance(value, np.ndarray) else value for value in arrays]
    return copies[0] if len(copies) == 1 else tuple(copies)
