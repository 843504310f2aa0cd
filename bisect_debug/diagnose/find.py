"""Find what makes one remainder fail: take suspects from the locators, and judge each by experiments."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..experiment.experiment import Doubt, Form
from ..experiment.observation import NO, SHAPE, UNKNOWN, VALUE, YES, Observation
from ..experiment.oracle import Oracle
from ..search.shrink import Nodes, grow
from ..tolerance import compare
from . import checks, halves, heal, ranges, rounding, unlocated
from .fault import Fault, check
from .jumps import by_leaps
from .locate import (
    AMPLIFYING_GAIN,
    Clues,
    Locator,
    Suspect,
    by_added_error,
    by_kinds,
    by_readings,
    by_segments,
)
from .minimise import confirmed, minimise
from .prober import Prober
from .remainder import Remainder
from .repeats import repeats
from .shapes import wrong_decider
from .survey import survey
from .unsupported import by_message
from .variation import by_likeness, by_variation

MAX_INNOCENT = 24  # suspects of one locator that may come to nothing, since each costs several conversions
SHARE_THAT_MATTERS = 0.1  # of the output's error, for faults that stay within the tolerance


@dataclass(frozen=True)
class Found:
    faults: list[Fault]  # several if they are repeats of the first, or if none matters alone; then the largest first
    rest: Remainder  # as it was searched, which may be after more runs
    healed: Remainder | None = None  # without the faults, where that came cheap
    notes: tuple[str, ...] = ()


def find(rest: Remainder, oracle: Oracle, earlier: Sequence[Fault], every: bool = False) -> Found:
    """A fault without nodes means that none could be located."""
    search = _Search(rest, oracle, earlier)
    if rest.wrong.is_close:
        return Found(search.first(by_leaps)[:1] or [Fault(rest.case, frozenset(), rest.symptom)], rest)
    if refused := by_message(rest, search.prober):
        return Found([refused], rest)
    if not oracle.target.traits.can_cut:
        return Found(search.as_saved() or search.as_rounding() or [search.last_resort()], rest)
    if oracle.half and rest.symptom == VALUE and not search.clues.is_flaky:
        faults = search.in_float16(every)
    elif part := wrong_decider(rest, oracle):
        inner, name = find(part, oracle, earlier), next(item.name for item in part.wrong.differences if not item.agrees)
        note = f"The target stops because it computes another value for {name!r}, which decides a shape."
        return Found(inner.faults, rest, None, (note, *inner.notes))
    else:
        faults = search.first(by_likeness, by_kinds, by_variation, by_readings, by_added_error)
    if not faults and not rest.is_patched:  # a patched model can be read, but not cut
        if not search.survey_is_clean:
            faults = search.first(by_segments)
        if (
            not faults
            and not search.clues.is_flaky
            and (counted := rest.counted(oracle)).observation.doubt is Doubt.FLAKY
        ):
            return find(counted, oracle, earlier, every)
        faults = faults or search.as_rounding() or search.first(by_segments) or search.as_stray()
    if every and len(faults) == 1 and not (search.healed and search.healed.wrong.passes is YES):
        faults += repeats(faults[0], rest, search.prober)
        if faults[0].is_flaky:  # now, since each healing takes many runs
            twins = _Search(rest, oracle, faults).first(by_likeness, every=True)
            faults += [twin for twin in twins if all(twin.nodes != fault.nodes for fault in faults)]
        elif faults[1:]:
            search.healed = heal.patched(rest, frozenset().union(*(fault.nodes for fault in faults)), oracle)
    return Found(faults or [search.last_resort()], rest, search.healed, tuple(search.notes))


class _Search:
    def __init__(self, rest: Remainder, oracle: Oracle, earlier: Sequence[Fault]) -> None:
        self.rest, self.oracle, self.prober = rest, oracle, rest.prober(oracle)
        self.clues = Clues(rest, self.prober, earlier)
        self.healed: Remainder | None = None
        self.notes: list[str] = []
        self._effects: dict[Nodes, float] = {}  # of the harmless faults, on the outputs
        self._explained: set[Nodes] = set()  # suspects that did fail when cut out
        self._amplifier: Fault | None = None
        self._used: set[Locator] = set()
        self._patches: dict[Nodes, tuple[float, Remainder | None]] = {}
        oracle.suspected = self.prober.within

    def in_float16(self, every: bool) -> list[Fault]:
        """Every tensor carries rounding here, so a bisection would lead nowhere. One survey serves for all faults."""
        found = list(itertools.islice(ranges.out_of_range(self.rest, self.prober), None if every else 1))
        return found or self.first(by_added_error, every=every)

    def as_saved(self) -> list[Fault]:
        """Tensors that are wrong for their operands in a dump."""
        case, readings, found = self.rest.case, self.rest.readings(self.oracle), []
        self.clues.errors, self.clues.surveyed = survey(self.prober, readings), readings
        for name in (name for name, item in self.clues.errors.items() if item.is_wrong):
            own, actual = readings.recomputed([name]), {name: readings.value(name)}
            if own and not (added := compare(name, own[name], actual[name], self.oracle.blame)).agrees:
                seen = Observation((added,), expected=own, actual=actual)
                made = check("adds_in_dump", YES), check("fails_alone", UNKNOWN, "saved tensors cannot be run again")
                found.append(
                    Fault(case, readings.unit([case.graph.producer[name]]), seen.symptoms[0], made, None, seen)
                )
        return found

    def first(self, *locators: Locator, every: bool = False) -> list[Fault]:
        """The first fault that matters, or `every` one; or else all the harmless ones, if together they do."""
        found: list[Fault] = []
        for locator in (item for item in locators if item not in self._used):
            self._used.add(locator)
            innocent = 0
            for suspect in locator(self.clues):
                prober = self.prober.doubting(Doubt.FLAKY, suspect.tries) if suspect.tries else self.prober
                fault = self._judged(suspect, replace(prober, within=suspect.within or prober.within))
                if fault and (reaching := self._reaching(fault)):
                    found += [reaching] * all(reaching.nodes != other.nodes for other in found)
                    if not every:
                        return found
                if (innocent := innocent + (fault is None)) == MAX_INNOCENT:
                    self.notes.append(
                        f"One way of searching was given up after {innocent} suspects that were innocent."
                    )
                    break
        if (
            found
            or self.rest.wrong.is_close
            or not sum(self._effects.values()) > SHARE_THAT_MATTERS * self.rest.wrong.error > 0
        ):
            return found
        harmless = sorted(self.clues.harmless, key=lambda fault: -self._effects[fault.nodes])
        together = check("adds_to_error", YES, str(len(harmless) - 1))
        return [fault.with_checks(together) for fault in harmless if self._effects[fault.nodes]]

    @property
    def unexplained(self) -> list[str]:
        """Tensors that are wrong for their operands as read, although their nodes are right when cut out."""
        case, readings = self.rest.case, self.clues.surveyed
        wrong = {name: item.added for name, item in self.clues.errors.items() if item.added and item.is_wrong}
        units = {name: readings.unit([case.graph.producer[name]]) for name in wrong} if readings else {}
        return [
            n
            for n, unit in units.items()
            if unit not in self._explained and not rounding.is_near_a_step(case, unit, wrong[n])
        ]

    @property
    def survey_is_clean(self) -> bool:
        errors = self.clues.errors
        return bool(errors) and all(item.added for item in errors.values()) and not self.unexplained

    def as_rounding(self) -> list[Fault]:
        if not (self.survey_is_clean and self.clues.surveyed):
            return []
        seen = (self.rest if self.clues.is_flaky else self.rest.counted(self.oracle)).observation
        fault = rounding.explain(self.prober, self.clues.surveyed, self.clues.errors, self.rest)
        return [fault.with_checks(check("steady", NO if seen.runs else YES))] if fault else []

    def as_stray(self) -> list[Fault]:
        """A stray access that spoils values in the user's file can be fatal in any other."""
        prober = self.prober
        if self.rest.symptom != VALUE or prober.isolation.doubt > Doubt.NONE or not prober.within:
            return []
        if prober.observe(prober.within).doubt is not Doubt.BAD_ACCESS:
            return []
        self.prober = self.clues.prober = prober.doubting(Doubt.BAD_ACCESS)
        self._used.clear()
        return self.first(by_readings, by_segments)

    def last_resort(self) -> Fault:
        readings = self.clues.surveyed
        if readings and (fault := unlocated.in_converted_file(self.rest, self.oracle, readings, self.unexplained)):
            self.healed = heal.patched(self.rest, fault.nodes, self.oracle)
            return fault
        if self.rest.is_patched:
            return Fault(self.rest.case, frozenset(), self.rest.symptom)
        return self._amplifier or unlocated.nowhere(self.rest, self.prober)

    def _judged(self, suspect: Suspect, prober: Prober) -> Fault | None:
        prober = replace(prober, tolerance=suspect.tolerance or prober.tolerance)
        candidate = minimise(prober, suspect.nodes, self.rest.symptom, suspect.radius)
        if candidate is None:
            return None
        self._explained.add(suspect.nodes)
        if candidate.only_amplifies:
            last, made = frozenset([max(candidate.nodes)]), (check("amplifies", YES),)
            self._amplifier = self._amplifier or Fault(prober.case, last, candidate.symptom, made, rounding="amplified")
            return None
        seen = prober.observe(candidate.nodes, tensors=True)
        if suspect.tolerance and not checks.beyond_rounding(prober, candidate.nodes, seen).holds:
            return None  # the usual end in a healthy model, and cheaper than confirming
        if candidate.symptom == VALUE and self._heals_first(seen) and not self.rest.is_thorough:
            self._patched(candidate.nodes, seen)  # remembered, and quicker before the worker is renewed
        if (fault := confirmed(prober, candidate)) is None:
            self.prober = self.clues.prober = self.prober.doubting(Doubt.BAD_ACCESS)  # a probe was left corrupt
            return None
        if suspect.tolerance and fault.observation is not None:
            beyond = checks.beyond_rounding(prober, fault.nodes, fault.observation)
            return fault.with_checks(beyond) if beyond.holds else None
        return halves.classified(prober, fault) if self.oracle.half else fault

    def _reaching(self, fault: Fault) -> Fault | None:
        """The fault, if it moves an output. A harmless one is set aside."""
        rest, seen = self.rest, fault.observation
        if fault.symptom == SHAPE != rest.symptom and seen is not None and self._heals_downstream(fault):
            return None
        if fault.symptom != VALUE or seen is None:
            return fault
        if fault.nodes in self._effects:
            return None
        if self._heals_first(seen):
            carried, self.healed = self._patched(fault.nodes, seen)
            if self.healed and self.healed.wrong.passes is YES and seen.error > AMPLIFYING_GAIN * carried:
                return fault
        effect = self.oracle.effect(rest.case, seen.expected, seen.actual, rest.tolerance)
        adds_much = effect.error > SHARE_THAT_MATTERS * rest.wrong.error > 0 and not rest.wrong.is_close
        if effect.passes is YES and not adds_much:
            self.healed, self._effects[fault.nodes] = None, effect.error
            self.clues.harmless.append(fault)
            return None
        return fault.with_checks(check("reaches_output", UNKNOWN if effect.unknown else YES, effect.unknown))

    def _heals_first(self, seen: Observation) -> bool:
        """If the outputs heal without a fault and its operands are right, it reaches them, and needs no replay."""
        is_plain = seen.doubt is Doubt.NONE and not (self._effects or self.rest.wrong.is_close or self.oracle.half)
        return is_plain and bool(self.rest.observation.actual)

    def _heals_downstream(self, fault: Fault) -> bool:
        """A wrong shape is harmless if a little further on, after a Reshape for one, all is right again."""
        contexts = list(grow(fault.nodes, self.prober.children, checks.CONSUMER_STEPS))[1:]
        if any(self.prober.observe(self.prober.closed(nodes), Form.SHIELDED).passes is YES for nodes in contexts):
            if fault.nodes not in self._effects:
                self._effects[fault.nodes] = 0.0
                self.clues.harmless.append(fault)
            return True
        return False

    def _patched(self, nodes: Nodes, seen: Observation) -> tuple[float, Remainder | None]:
        """The error of their operands as read, and the model without them.

        A result that reads otherwise than the cut gives it is distrusted.
        """
        if nodes in self._patches:
            return self._patches[nodes]
        readings, case = self.rest.readings(self.oracle), self.rest.case
        for name, actual in seen.actual.items():
            read = None if name in case.outputs else readings.value(name)
            if read is not None and not compare(name, actual, read, readings.tolerance).agrees:
                readings.distrusted.add(name)  # the name may stand for a later tensor
        operands = filter(None, map(readings.difference, case.graph.entries(nodes)))
        carried = max((item.relative_error for item in operands), default=0.0)
        self._patches[nodes] = carried, heal.patched(self.rest, nodes, self.oracle)
        return self._patches[nodes]
