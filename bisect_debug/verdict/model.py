"""A model file with all that is needed to compare it on any samples."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..arrays import Value, Values, is_float, size_in_bytes
from ..engines.protocol import STEP_ROUNDING
from ..errors import CannotCheck
from ..experiment.case import Case
from ..experiment.experiment import Experiment, Form, Isolation, Repeat
from ..experiment.observation import NO, YES
from ..experiment.oracle import Oracle
from ..graph import external, quantised, randomness, walk
from ..graph.dynamic import needs_values
from ..graph.index import Graph, NotMade
from ..graph.load import load, require_own_data
from ..inputs.choose import Chooser, Rejected, weak_outputs
from ..inputs.cover import Answered, covering
from ..inputs.media import STRIDE, Media
from ..inputs.samples import Sample, described, read_samples
from ..inputs.store import Store
from ..metrics import spec, task
from ..options import Options
from ..records import Runs
from ..tolerance import Tolerance
from . import against, named
from .branches import Branches
from .calls import CloserLook, InOrder, observe_in_order, require_control
from .comparison import Comparison
from .reference import ReferenceModel

SAMPLES_SHARE = 16  # of the memory budget; further samples wait on disk


class Model:
    def __init__(self, oracle: Oracle, path: Path, options: Options, closer_look: CloserLook) -> None:
        self.oracle, self.path, self.options, self.closer_look = oracle, path, options, closer_look
        written = [
            *(file for file, _ in options.output_files),
            *([Path(f"{options.fix_files[2]}.data")] if options.fix else []),
        ]
        other_path = Path(options.against) if options.against else None
        self.other = other = load(other_path, written) if other_path else None
        try:
            self.graph = graph = load(path, written)
        except NotMade as error:
            if other and error.tensor in other.producer:
                raise against.Broken(against.Missing.of(error.tensor, other, (error.reader, error.op_type))) from None
            raise
        data_bytes = sum(span.length for _, span in external.spans(graph.model))
        if options.fix and data_bytes:
            require_own_data(options.fix_files[2])
        oracle.limits.nodes = sum(1 for _ in walk.all_nodes(graph.nodes))
        oracle.limits.model_bytes = self.file_bytes = path.stat().st_size + data_bytes
        if not other and quantised.has_fixed_steps(graph):
            oracle.model_rounding = STEP_ROUNDING
        self.missing = against.require_same_interface(graph, other, options) if other else []
        if other:
            oracle.model_rounding = abs(against.rounding(graph) - against.rounding(other))
            if against.is_half(graph):
                oracle.round_float16(path)
            named.require_known(other, options.names, str(other_path))
        named.require_known(graph, options.names, path.name)
        self.chooser = Chooser(graph, options)
        self.metrics = spec.parse(options.metric)
        self.store = Store(oracle.workspace.folder(), oracle.reference.budget // SAMPLES_SHARE)
        self._media = Media(self.chooser.slots, options, path)
        self.samples = read_samples(options.sources, self._media, self.store.kept)
        if (
            len(self.samples) > 1 or self.samples[0].values.keys() < graph.inputs.keys()
        ) and not oracle.target.traits.can_cut:
            raise CannotCheck("Saved tensors belong to one run. Give all the inputs of that run, with --inputs.")
        self.random = randomness.random_nodes(other or graph)
        self.drawn = randomness.draws(other or graph) if self.random else []
        if other and set(self.drawn) != set(randomness.draws(graph)):
            raise CannotCheck("The two models name their random tensors differently, so they cannot be frozen alike.")
        if self.random and oracle.target.spec.converted:
            raise CannotCheck("The model has random ops, which cannot be frozen in a converted file. Leave out model=.")
        extra = [*self.drawn, *randomness.cut_off(other or graph)] if self.random else []
        self.reference = ReferenceModel(oracle.reference, other or graph, other_path or path, extra)
        self.branches = Branches(oracle.reference, other or graph)
        known = self.reference.graph.producer.keys() | self.reference.outputs
        self.outputs = tuple(name for name in dict.fromkeys(graph.outputs) if name in known)
        self._wide: Future[dict[str, float]] | None = None

    @property
    def is_given_inputs(self) -> bool:
        return bool(self.samples[0].values)

    def on(self, oracle: Oracle) -> Model:
        """The same model and samples, for another target."""
        other = copy.copy(self)
        other.oracle, oracle.tolerance, oracle.model_rounding = (
            oracle,
            self.oracle.tolerance,
            self.oracle.model_rounding,
        )
        return other

    def compare(self) -> Comparison:
        """On the user's samples, or on a generated set, once for each trial."""
        comparisons, wrong, total = list[Comparison](), 0, 0
        for trial in range(self.options.trials):
            if trial:
                self.oracle.start_afresh(self.path)
            samples = self._given(trial) if self.is_given_inputs else []
            comparison = self.compare_on(samples or self.generated(trial))
            self.oracle.read_ahead = False
            if not comparisons or (comparison.asked.passes is NO and len(comparisons) == 1):
                comparisons.append(comparison)
            each = comparison.runs if len(samples) > 1 and not self.metrics else None
            wrong += each.wrong if each else comparison.asked.passes is NO
            total += 1 if self.metrics else len(samples) or 1  # a metric judges all samples as one
        shown = next((item for item in comparisons if item.asked.passes is NO), comparisons[0])
        return replace(shown, runs=Runs(wrong, total)) if total > 1 else shown

    def generated(self, trial: int) -> list[Answered]:
        """Calls that cover what an application will send, with the first again at the end."""
        self.oracle.progress("running the reference")
        first = self.completed(Sample(), trial)
        return covering(self.chooser, first, trial, self.reference.run, self.branches)

    def _given(self, trial: int) -> list[Answered]:
        """Images keep their own size unless the reference refuses it."""
        try:
            return self.answered(self.samples, trial)
        except CannotCheck:
            if not self._media.is_uneven or self._media.stride == STRIDE:
                raise
        self._media.stride = STRIDE
        self.samples = read_samples(self.options.sources, self._media, self.store.kept)
        return self.answered(self.samples, trial)

    def answered(self, samples: Sequence[Sample], trial: int = 0) -> list[Answered]:
        calls = []
        for number, given in enumerate(samples, 1):
            self.oracle.progress(f"running the reference: sample {number} of {len(samples)}")
            sample, results = self.completed(given, trial)
            calls.append((sample, self.store.kept(results)))
        return calls

    def completed(self, given: Sample, trial: int) -> Answered:
        try:
            return self.chooser.complete(given, trial, self.reference.run)
        except Rejected as rejection:
            raise self.reference.refusal(given.values, rejection) from None

    def compare_on(
        self, samples: Sequence[Answered], tolerance: Tolerance | None = None, fill: int | None = None
    ) -> Comparison:
        """With a `fill`, a model that is slow to convert is run under that one only."""
        oracle, notes = self.oracle, list[str]()
        case = self._untouched(samples)
        if oracle.read_ahead and self.is_given_inputs and not self.random:  # whoever brings them expects a fault
            oracle.workspace.submit(case.calls[0].prefetch)
        elif oracle.read_ahead and not self.random:
            self._wide = oracle.workspace.submit(oracle.beyond_float16, self._smallest(case))
        oracle.progress(f"converting and running on {oracle.target.traits.description}")
        self._settle_tolerance(case)
        if self.random:  # the untouched model has to run, but only the frozen one has values that can be compared
            oracle.convert_for_second_fill(self.path)
            oracle.read_ahead, first = False, replace(case, calls=case.calls[:1])
            if not oracle.observe(first, self._question(first)).failure:
                case = self.frozen(samples)
                kinds = ", ".join(sorted({node.op_type for node in self.random}))
                notes.append(
                    f"{len(self.random)} random nodes ({kinds}) were frozen to the same values on both engines. "
                    "The target's own random numbers were not checked."
                )
            else:
                case, samples = first, samples[:1]
        if self.options.names and len(case.calls) > 1:  # each named tensor takes a run of its own for each sample
            each = [self.compare_on([sample]) for sample in samples]
            wrong = [item for item in each if item.asked.passes is NO]
            runs = Runs(len(wrong), len(each)) if self.is_given_inputs else None
            measures = task.pooled(measure for item in each for measure in item.measures)
            return replace((wrong or each)[0], runs=runs, calls=tuple(samples), measures=measures)
        experiment = replace(self._question(case), tolerance=tolerance or oracle.tolerance)
        if fill:
            experiment = replace(experiment, isolation=replace(experiment.isolation, fill=fill, thorough=False))
        fed = self._passing_unconverted(case, experiment) or observe_in_order(
            oracle, case, experiment, self.closer_look
        )
        whole, every, sample = fed.seen, fed.every, samples[fed.every.call][0]
        distinct = {id(samples[n][0]): n for n in reversed(range(len(case.calls))) if samples[n][0] is not sample}
        others = [replace(case, calls=(case.calls[n],)) for n in sorted(set(distinct.values()) - every.passed_calls)]
        case, all_calls = fed.case, case
        asked = (
            named.observe(oracle, case, experiment, whole, self.options.names, notes) if self.options.names else whole
        )
        if asked.unknown:
            raise CannotCheck(f"The engines cannot be compared: {asked.unknown}.")
        require_control(oracle, asked)
        if whole.runs:
            notes.append(
                "The target's result follows what lay in new memory, so it reads memory that it never wrote."
                if whole.follows_fill
                else "The target gives different results from one process to the next."
            )
        if len(case.calls) > 1:
            earlier = "; ".join(described(call.feeds) for call in case.calls[:-1])
            notes.append(f"These inputs fail only after earlier calls to the same loaded model: {earlier}.")
        if whole.is_close:
            notes.append(
                "The outputs are within 1% of their scale, but some elements are off by more than 1% of their own "
                "size, and a wrong node is the cause."
            )
        if asked.passes is YES:
            _require_numbers(asked.expected, [results for _, results in samples] if not self.options.names else [])
        measures = asked.measures if self.options.names else every.measures
        for idle in (item for item in measures if item.least is not None and not item.count and asked.passes is YES):
            raise CannotCheck(
                f"On these inputs {idle.metric} finds nothing to compare in {' + '.join(idle.outputs)}, so it says "
                "nothing. Give real inputs with --inputs."
            )
        if asked.passes is YES and (weak := weak_outputs(asked.expected)):
            notes.append(
                f"On these inputs {', '.join(map(repr, weak[:3]))} is constant, empty or saturated, so a match there "
                "means little. Give real inputs with --inputs."
            )
        is_counted = len(samples) > 1 and self.is_given_inputs and not self.metrics
        runs = Runs(every.wrong_calls, len(samples)) if is_counted else asked.runs
        comparison = Comparison(case, experiment, whole, asked, sample, runs, (*sample.notes, *notes), tuple(others))
        return replace(comparison, calls=tuple(samples), measures=measures, every=all_calls, worst=every.call)

    def question_on(self, samples: Sequence[Answered]) -> tuple[Case, Experiment]:
        """The untouched model, judged on every call."""
        case = self._untouched(samples)
        return case, replace(self._question(case), every_call=True)

    def stricter_ways(self, passed: Comparison) -> list[str]:
        """Notes on other ways of running the target that fail, tried only if a shape or a branch needs a value."""
        notes, ways = [], self.oracle.target.traits.static_ways
        for name, options in ways.items() if passed.case.file and needs_values(self.graph) else ():
            experiment = replace(passed.experiment.repeated(Repeat.PROBE), variant=tuple(options.items()))
            if (seen := self.oracle.observe(passed.case, experiment)).passes is NO:
                what = "cannot run this model" if seen.failure else "gives wrong results for this model"
                notes.append(f"{name} {what}. The match does not hold for an application that uses it.")
        return notes

    def beyond_float16(self, passed: Comparison) -> dict[str, float]:
        return self._wide.result() if self._wide else self.oracle.beyond_float16(passed.case)

    def outputs_on(self, calls: Sequence[Answered]) -> Iterator[Values]:
        """The reference's, on calls that may be another model's. Random ops draw what they drew there."""
        for sample, results in calls:
            if self.random:
                case = self.frozen([(sample, results)])
                yield self.oracle.reference.evaluate(case.cut(case.nodes, case.outputs), apart=True)
            else:
                yield self.reference.run(sample.values)

    def frozen(self, calls: Sequence[Answered]) -> Case:
        """Random ops give what they drew in these calls."""
        feeds = [{**sample.values, **self._draws(results)} for sample, results in calls]
        outputs = tuple(dict.fromkeys([*self.outputs, *randomness.cut_off(self.graph)]))
        other = self.other and randomness.frozen(self.other, feeds[0], self.options.seed)
        graph = randomness.frozen(self.graph, feeds[0], self.options.seed)
        known = [results if self._draws_suffice else {} for _, results in calls]
        return self._case(graph, other, outputs, list(zip(feeds, known, strict=True)))

    def _passing_unconverted(self, frozen: Case, experiment: Experiment) -> InOrder | None:
        """A frozen model needs no conversion of its own if the untouched one agrees when it is fed the draws.

        If not, a name may have had another meaning there, and nothing follows.
        """
        is_same_model = not (frozen.file or self.other or self.options.names or randomness.cut_off(self.graph))
        if not (is_same_model and self._draws_suffice and self.oracle.target.traits.patchable):
            return None
        patched = replace(frozen, file=self.path, in_file={name + randomness.DRAWN: name for name in self.drawn})
        question = replace(experiment, form=Form.SHIPPED)
        if self.oracle.observe(patched, replace(question, every_call=len(frozen.calls) > 1)).passes is not YES:
            return None
        fed = observe_in_order(self.oracle, patched, question, self.closer_look)
        return replace(fed, case=replace(fed.case, file=None, in_file={})) if fed.seen.passes is YES else None

    @property
    def _draws_suffice(self) -> bool:
        """Whether no random op is in a body."""
        return all(node in (self.other or self.graph).nodes for node in self.random)

    def _settle_tolerance(self, case: Case) -> None:
        """Which metric suits which output shows only in the reference's values."""
        oracle = self.oracle
        if (self.metrics or oracle.is_lossy) and not isinstance(oracle.tolerance, task.Task):
            example = {name: case.calls[0].output(name) for name in self.options.names or self.outputs}
            oracle.tolerance = task.for_task(oracle.tolerance, self.metrics, example, is_lossy=oracle.is_lossy)

    def _smallest(self, case: Case) -> Case:
        return replace(case, calls=(min(case.calls, key=lambda call: sum(map(size_in_bytes, call.feeds.values()))),))

    def _untouched(self, samples: Sequence[Answered]) -> Case:
        calls = [(sample.values, results) for sample, results in samples]
        return replace(self._case(self.graph, self.other, self.outputs, calls), file=self.path)

    def _case(
        self, graph: Graph, other: Graph | None, outputs: Sequence[str], calls: Sequence[tuple[Values, Values]]
    ) -> Case:
        names = tuple(dict.fromkeys([*outputs, *self.options.names]))
        return Case(
            graph, names, tuple(self.oracle.call(other or graph, feeds, names, results) for feeds, results in calls)
        )

    def _question(self, case: Case) -> Experiment:
        form = Form.SHIPPED if case.file else Form.SHIELDED
        outputs = tuple(name for name in case.outputs if name in self.outputs or name not in self.options.names)
        nodes = case.nodes if outputs == case.outputs else frozenset(case.graph.upstream(outputs))
        return Experiment(nodes, self.oracle.tolerance, form, outputs, isolation=Isolation(Repeat.SIDE_BY_SIDE))

    def _draws(self, results: Values) -> Values:
        return {name + randomness.DRAWN: results[name] for name in self.drawn}


def _require_numbers(expected: Values, every_call: Sequence[Values]) -> None:
    def is_all_nan(value: Value) -> bool:
        return bool(is_float(value) and value.size and np.isnan(value).all())

    for name in filter(lambda name: is_all_nan(expected[name]), expected):
        if all(is_all_nan(results.get(name, expected[name])) for results in every_call):
            raise CannotCheck(
                f"{name!r} is nothing but NaN on both engines, so their agreement says nothing. "
                "Give inputs on which the model computes numbers, with --inputs."
            )
