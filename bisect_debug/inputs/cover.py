"""A small, deliberate set of calls: what an application will send that one sample would miss."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from ..arrays import Array, Values, is_float
from ..errors import CannotCheck
from ..graph.branches import Branch
from .choose import Chooser, Rejected
from .roles import Role
from .samples import Sample
from .shapes import Sides

Answered = tuple[Sample, Values]  # a whole sample, and the reference's outputs on it
Run = Callable[[Values], Values]
MAX_STEERED = 24  # tries to reach another branch
OTHER_SAMPLE_RATE = 8000


class Tracer(Protocol):
    def taken(self, sample: Sample) -> frozenset[int]: ...

    def missed(self, samples: Sequence[Sample]) -> list[Branch]: ...


def covering(chooser: Chooser, first: Answered, trial: int, run: Run, tracer: Tracer) -> list[Answered]:
    """Batch 1; uneven sizes with an empty cache; other branches; and `first` again, to meet what those left."""
    sizing, filling = chooser.accepted_in[trial]
    single, later = replace(sizing, batch=1), replace(filling, choice=filling.choice + 1)
    uneven = [replace(single, sides=sides) for sides in Sides if sides is not Sides.USUAL]
    wishes = (
        [(single, filling), (replace(sizing, batch=3), filling)] if sizing.batch > 1 else [],
        [(replace(item, past=past), filling) for past in (0, sizing.past) for item in (*uneven, single)],
        [(replace(single, past=0), later)] if any(role.purpose == "cache" for role in chooser.roles.values()) else [],
    )
    calls, covered = [first], [chooser.shapes(Sample(), sizing)]
    for guesses in wishes:
        tried = [*covered]
        for guess in guesses:
            if (shapes := chooser.shapes(Sample(), guess[0])) not in tried:
                tried.append(shapes)
                if found := list(_answered([chooser.generate(Sample(), (trial, len(calls)), *guess)], run)):
                    calls, covered = [*calls, *found], [*covered, shapes]
                    break
    if len(calls) == 1 and chooser.slots:  # a model that returns its last result again would pass on the first alone
        calls += _answered([chooser.generate(Sample(), (trial, 1), sizing, later)], run)
    _steer(chooser, calls, trial, run, tracer)
    return [*calls, first]


def _answered(samples: Iterable[Sample], run: Run) -> Iterator[Answered]:
    """Those that the reference accepts, and computes some number for."""
    for sample in samples:
        with contextlib.suppress(Rejected):
            results = run(sample.values)
            if not any(is_float(value) and value.size and np.isnan(value).all() for value in results.values()):
                yield sample, results


def _steer(chooser: Chooser, calls: list[Answered], trial: int, run: Run, tracer: Tracer) -> None:
    """Adds each change of one input that takes a branch which no call has taken yet."""
    tries, done = 0, 0
    while done < len(calls) and (missed := tracer.missed([sample for sample, _ in calls])):
        sample, done = calls[done][0], done + 1
        names = chooser.uses.deciding([branch.condition for branch in missed if branch.is_traced])
        if done > 1 and tracer.taken(sample) <= tracer.taken(calls[0][0]):
            continue  # its changes would lead where the first one's did
        for name in (name for name in chooser.slots if name in names and name not in chooser.options.ranges):
            for value, words in _alternatives(sample.values[name], chooser.roles[name]):
                if (tries := tries + 1) > MAX_STEERED or not tracer.missed([item for item, _ in calls]):
                    return
                taken = frozenset().union(*(tracer.taken(item) for item, _ in calls))
                for call in _with_input(chooser, sample, name, value, words, trial, run):
                    calls += [call] * bool(tracer.taken(call[0]) - taken)


def _with_input(
    chooser: Chooser, sample: Sample, name: str, value: Array, words: str, trial: int, run: Run
) -> list[Answered]:
    """A switch may call for other sizes of the rest, as another sample rate does."""
    origin = {name: f"generated: {words}, for another branch"}
    found = list(_answered([Sample({**sample.values, name: value}, {**sample.origins, **origin})], run))
    if not found and value.size == 1:
        with contextlib.suppress(CannotCheck):
            return [chooser.complete(Sample({name: value}, origin), trial, run)]
    return found


def _alternatives(value: Array, role: Role) -> Iterator[tuple[Array, str]]:
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind not in "biuf":
        return
    if value.dtype.kind == "f" and value.size > 1:
        size = np.abs(value)
        yield from ((size, "positive"), (-size, "negative"), (value * 100, "large"), (value * 0, "zeros"))
    named = [*role.choices, *[OTHER_SAMPLE_RATE] * role.is_sample_rate]
    around = [bound + step for bound in (*role.choices, *role.bounds) for step in (1, -1) if not role.is_sample_rate]
    for number in dict.fromkeys([*named, *around, *([0, 1, -1] if not role.is_sample_rate else [])]):
        with np.errstate(all="ignore"):
            other = np.full(value.shape, number).astype(value.dtype)
        if other.flat[0] == number and not np.array_equal(other, value):
            yield other, f"{number:g}"
