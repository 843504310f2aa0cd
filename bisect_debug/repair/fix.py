"""Apply a workaround for every fault, and check the whole model, until all holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx import NodeProto

from ..arrays import type_text
from ..diagnose.fault import Fault
from ..diagnose.loop import diagnose
from ..diagnose.prober import Prober
from ..diagnose.remainder import Remainder
from ..diagnose.rounding import narrowed_source
from ..experiment.observation import NO, YES
from ..experiment.oracle import Oracle, OutOfTime
from ..explain import cures, describe
from ..explain.opinion import second_opinion
from ..graph import external, quantised
from ..inputs.cover import Answered
from ..inputs.samples import Sample
from ..metrics import task
from ..report import words
from ..tolerance import SAME, compare, from_options
from ..verdict.comparison import Comparison
from ..verdict.model import Model
from . import edit
from .workaround import Workarounds

MAX_ROUNDS = 6  # one fault can hide another, and fresh inputs can show more
FRESH_SAMPLES, MAX_FRESH_SETS = 3, 8
MAX_SOURCES = 64


class GaveUp(Exception):
    """Its arguments say what remains."""


class Attempt:
    def __init__(self, original: Model, first: Comparison, name: str) -> None:
        self.name = name  # of the ONNX file, which its external data is named after
        self.original, self.first, self.oracle = original, first, original.oracle
        self.workarounds = Workarounds(original.oracle)
        self.done: dict[tuple[str, str], list[str]] = {}  # the nodes, by op type and what was done
        self.agreed: list[Sample] = []
        self.fresh = 0  # of those that agreed
        self.set_aside: list[Comparison] = []
        self.on_noise: list[Comparison] = []
        self.by_metric: list[Comparison] = []
        self._fresh_sets: list[list[Sample]] = []
        self._is_lessened = False
        self._asked: set[tuple[str, ...]] = set()

    def mended(self, faults: Sequence[Fault], *, by_switches: bool) -> Model:
        """The model that holds, on an oracle with any converter switches that it needs. Raises `GaveUp`."""
        model = self.original
        for round_number in range(1, MAX_ROUNDS + 1):
            switched = self._switched(model, faults) if by_switches else None
            model = switched or self.rewrite(model, faults, f"fix{round_number}_")
            if not (faults := self.check(model)):
                return model
        raise GaveUp(*(f"{_title(fault)}, after {MAX_ROUNDS} rounds of rewrites" for fault in faults))

    def _switched(self, model: Model, faults: Sequence[Fault]) -> Model | None:
        """A switch leaves the model as it is, so it comes before any rewrite."""
        for fault in faults:
            for _, variant in cures.curing(self.oracle, fault):
                if fault.experiment and not self.oracle.is_at_run_time(variant):
                    self._require_right_reference(fault)
                    self.oracle = self.oracle.on(self.oracle.target.spec.with_options(variant))
                    self.workarounds.oracle = self.oracle
                    self.done[
                        words.ops(describe.finding(fault, details=False)), "cured it with a converter switch"
                    ] = []
                    return model.on(self.oracle)
        return None

    def rewrite(self, model: Model, faults: Sequence[Fault], tag: str) -> Model:
        self.workarounds.tag, oracle = tag, self.oracle
        replacements: dict[edit.Key, list[NodeProto]] = {}
        whole_model_edits, remaining = set(), []
        for fault in faults:
            self._require_right_reference(fault)
            oracle.progress(f"trying workarounds for {_title(fault)}")
            attempts = [self.workarounds.workaround(part) for part in _rewritable(oracle, fault)]
            whole_model_edits |= {found.whole_model_edit for found in attempts} - {""}
            if not any(found.replacements or found.whole_model_edit for found in attempts):
                tried = ", ".join(dict.fromkeys(text for found in attempts for text in found.tried))
                text = f"{_title(fault)}. {f'Tried: {tried}.' if tried else 'No rewrite applies.'}"
                remaining.append((bool(fault.rounding), text))
            for found in attempts:
                for (key, nodes), (op_type, what, label) in zip(found.replacements.items(), found.changes, strict=True):
                    if replacements.setdefault(key, nodes) is nodes:
                        self.done.setdefault((op_type, what), []).append(label)
        # Rounding that no rewrite lessens may be within bounds once the other faults are gone.
        is_stuck = not (replacements or whole_model_edits or self.is_quantised)
        if any(not is_rounding for is_rounding, _ in remaining) or is_stuck:
            raise GaveUp(*(text for _, text in remaining))
        proto = edit.replaced(model.graph.model, replacements)
        for description in sorted(whole_model_edits):
            proto = edit.WHOLE_MODEL_EDITS[description](proto) or proto
            self.done["The model", description] = []
        external.save(proto, model.graph.folder, path := oracle.workspace.folder() / self.name)
        return Model(oracle, path, replace(self.original.options, inputs=(), trials=1), model.closer_look)

    def check(self, model: Model) -> list[Fault]:
        """The faults on the first call that fails, bugs before rounding; none if the model holds."""
        self.agreed, self.set_aside, self.on_noise, self.fresh = [], [], [], 0
        rounding, self.by_metric = list[Fault](), []
        for samples, origin in self._sets():
            calls, originals = self._answered(model, samples)
            if self.is_quantised and (faults := self._beyond_steps(model, calls, originals, origin)):
                return faults
            while calls and not self.is_quantised and (comparison := model.compare_on(calls)).whole.passes is not YES:
                faults = self._diagnosed(comparison, every=True)
                if _decides_nothing(faults, comparison, origin == "given"):
                    self.set_aside.append(comparison)
                elif origin == "fresh" and self._is_lossy_on_noise(faults):
                    self.on_noise.append(comparison)
                elif rounding or not all(fault.rounding for fault in faults):
                    return faults
                else:  # a bug that shows on the next call may be what adds this rounding too
                    rounding = faults
                calls = [call for call in calls if call[0] is not comparison.sample]
            agreed = list({id(sample): sample for sample, _ in calls}.values())
            self.agreed += agreed
            self.fresh += len(agreed) * (origin == "fresh")
            if self.fresh + len(self.on_noise) >= FRESH_SAMPLES:
                return rounding
        if rounding:
            return rounding
        raise GaveUp("The model amplifies rounding on nearly every input, so no repair of it can be checked.")

    @property
    def is_quantised(self) -> bool:
        """Whether it rounds its own tensors to steps, so that no two engines agree on it element by element."""
        return self.workarounds.rounds or any(
            kind.startswith(quantised.STEPPED) for kind in self.original.graph.op_types
        )

    def _beyond_steps(self, model: Model, calls: list[Answered], originals: list[Answered], origin: str) -> list[Fault]:
        """No faults if no node is wrong, and the target is near enough to what the original gives on the reference."""
        loose = model.compare_on(originals, None if model.metrics else task.for_steps(originals[0][1]))
        # One search shows that only steps are left. Further sets need one only if they are further off.
        is_searched = loose.whole.passes is YES and self.by_metric
        strict = None if is_searched else model.compare_on(calls, from_options(model.options.rtol, model.options.atol))
        if strict and strict.whole.passes is NO:
            faults = self._diagnosed(strict, every=False)
            if not all(fault.rounding and fault.proven for fault in faults):
                return faults
            if not self._is_lessened and any(_approximations(self.oracle, fault) for fault in faults):
                self._is_lessened = True  # approximations push many more values over a step
                return faults
        if loose.whole.passes is YES:
            self.by_metric.append(loose)
        elif origin == "fresh" and self.original.is_given_inputs:
            self.on_noise.append(loose)
        elif self._is_unsteady(model, loose, originals, origin):
            self.set_aside.append(loose)
        else:
            found = [words.measure(item) for item in loose.measures if not item.passes] or ["it does not pass"]
            raise GaveUp(f"A search finds no wrong node, but the model amplifies its own rounding steps: {found[0]}.")
        return []

    def _is_unsteady(self, model: Model, loose: Comparison, originals: list[Answered], origin: str) -> bool:
        """Whether the calls are near as a whole, and on the user's own the reference fails against itself."""
        case, tolerance = loose.case, loose.experiment.tolerance
        if origin == "given" and self.oracle.noise_floor(case, case.nodes, case.outputs, tolerance).passes is not NO:
            return False
        return model.compare_on(originals, task.for_steps(originals[0][1])).whole.passes is YES

    def _diagnosed(self, comparison: Comparison, *, every: bool) -> list[Fault]:
        rest = Remainder.whole(comparison.case, comparison.experiment, comparison.whole)
        faults = diagnose(rest, self.oracle, every).faults
        if self.oracle.stopped:
            raise OutOfTime
        return faults

    def changes(self) -> tuple[str, ...]:
        places = {key: f" ({words.listing(labels, 2)})" if labels else "" for key, labels in self.done.items()}
        return tuple(f"{what}{place}: {how}" for (what, how), place in places.items())

    def checks(self) -> tuple[str, ...]:
        checks = self._checks_by_metric() if self.is_quantised else self._checks_by_element()
        if missed := [item.label for item in self.original.branches.missed(self.agreed)]:
            checks.append(f"No input was seen to reach these branches: {words.listing(missed)}.")
        return (*checks, *self.workarounds.caveats)

    def _checks_by_metric(self) -> list[str]:
        checks = [
            "A search on the target finds no wrong node. Values may round to the other side of a step on any two "
            "engines, so it was held to the original's outputs by a metric."
        ]
        for comparisons, kind, remark in (
            (self.by_metric, "call", ""),
            (self.set_aside, "set-aside call", " The model amplifies its own steps; each output as a whole is near."),
            (self.on_noise, "generated call", " Only your own inputs can say whether that matters, so give several."),
        ):
            if comparisons:
                calls = words.count(len({id(sample) for item in comparisons for sample in item.samples}), kind)
                measures = task.pooled(m for item in comparisons for m in item.measures if m.least is not None)
                checks.append(f"On {calls}: {'; '.join(map(words.measure, measures))}.{remark}")
        return checks

    def _checks_by_element(self) -> list[str]:
        sizes = {tuple(map(type_text, item.values.values())) for item in self.agreed}
        scope = f"{len(self.agreed)} sets of inputs, {self.fresh} of them fresh, in {words.count(len(sizes), 'size')}"
        checks = [f"It equals the original on the reference, and agrees with it on the target, on {scope}."]
        if self.set_aside:
            worst = words.share(max(item.whole.error for item in self.set_aside))
            own = ", the inputs shown above among them," if self.set_aside[0].sample is self.first.sample else ""
            checks.append(
                f"On {len(self.set_aside)} more{own} it differs by up to {worst}, although every node is right for its "
                "operands: the model itself amplifies float rounding, on any engine."
            )
        if self.on_noise:
            checks.append(
                f"It does not pass on {words.count(len(self.on_noise), 'generated call')}, where no node is wrong or "
                "out of range. Only your own inputs can say whether that much rounding matters, so give several."
            )
        return checks

    def _is_lossy_on_noise(self, faults: Sequence[Fault]) -> bool:
        """Whether the user has inputs of their own, and the target only rounds as its options say."""
        is_lossy = self.original.is_given_inputs and self.oracle.is_lossy
        return is_lossy and all(fault.rounding and fault.proven for fault in faults)

    def _sets(self) -> Iterator[tuple[Sequence[Sample], str]]:
        """The calls that were compared, and then generated sets of other values, whatever inputs were given."""
        original = self.original
        yield self.first.samples, "given" if original.is_given_inputs else "generated"
        for number in range(MAX_FRESH_SETS):
            if number == len(self._fresh_sets):
                trial = number + (0 if original.is_given_inputs else original.options.trials)
                self._fresh_sets.append([sample for sample, _ in original.generated(trial)])
            yield self._fresh_sets[number], "fresh"

    def _answered(self, model: Model, samples: Sequence[Sample]) -> tuple[list[Answered], list[Answered]]:
        """With the repaired model's results on the reference, and with the original's, which those have to equal."""
        self.oracle.progress(f"checking the repaired model on {words.count(len(samples), 'call')}")
        distinct = {id(sample): sample for sample in samples}
        calls = dict(zip(distinct, model.answered(list(distinct.values())), strict=True))
        pairs = zip(*(item.outputs_on(list(calls.values())) for item in (self.original, model)), strict=True)
        originals = {}
        for (key, (sample, results)), (before, after) in zip(calls.items(), pairs, strict=True):
            originals[key] = sample, model.store.kept({**results, **before})
            for name, value in before.items() if not self.workarounds.rounds else ():
                if not (difference := compare(name, value, after[name], SAME)).agrees:
                    found = words.difference(difference)
                    raise GaveUp(f"On the reference, the rewritten model differs from the original: {found}.")
        return [calls[id(sample)] for sample in samples], [originals[id(sample)] for sample in samples]

    def _require_right_reference(self, fault: Fault) -> None:
        """A rewrite has to equal the original on the reference, so it would make a right target wrong."""
        kind = tuple(sorted(fault.case.graph.nodes[node].op_type for node in fault.nodes))
        if fault.symptom.is_wrong_result and kind not in self._asked:
            self._asked.add(kind)
            if (opinion := second_opinion(self.oracle, fault)) and opinion.blames == "reference":
                raise GaveUp(f"{_title(fault)}. {opinion.text} Use another --reference.")


def _rewritable(oracle: Oracle, fault: Fault) -> list[Fault]:
    """Where no node is wrong, it is the approximations that can be done away with."""
    if not fault.rounding:
        return [fault] if fault.nodes else []
    largest = _approximations(oracle, fault)
    if oracle.half:  # the amplifier too, which may have a stable form
        return [Fault(fault.case, nodes, fault.symptom, rounding="precision") for nodes in (fault.nodes, *largest)]
    prober = Prober(oracle, fault.case, fault.case.nodes, oracle.blame)
    parts = (narrowed_source(prober, unit, fault.sources[unit]) for unit in largest)
    return [Fault(fault.case, nodes, fault.symptom, rounding="precision") for nodes in parts]


def _approximations(oracle: Oracle, fault: Fault) -> list[frozenset[int]]:
    """The largest first. In a quantised model, plain arithmetic adds error only by a value that crosses a step."""
    graph, plain = fault.case.graph, (*oracle.target.traits.exact_ops, "Round")
    units = sorted(fault.sources, key=fault.sources.__getitem__, reverse=True)
    if not oracle.half and (oracle.model_rounding or "Round" in graph.op_types):
        units = [unit for unit in units if any(graph.nodes[node].op_type not in plain for node in unit)]
    return units[:MAX_SOURCES]


def _decides_nothing(faults: Sequence[Fault], comparison: Comparison, given: bool) -> bool:
    """Whether the difference is the last bits of floats, amplified, which no model on any engine is spared.

    For the user's own inputs that is not enough: the reference must differ from itself on them just as much.
    """
    (fault, *others), error = faults, comparison.whole.error
    if others or fault.kind != "amplified" or not fault.proven or fault.sources:
        return False
    return not given or (fault.floor is not None and fault.floor.passes is NO and fault.floor.error > error / 2)


def _title(fault: Fault) -> str:
    finding = describe.finding(fault, details=False)
    return words.title(finding) + (f" ({words.listing(finding.nodes, 2)})" if finding.nodes else "")
