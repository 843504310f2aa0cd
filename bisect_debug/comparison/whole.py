"""Run the model on both engines, sample by sample, until they differ."""

from __future__ import annotations

import re
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx import TensorProto

from ..arrays import Values
from ..diagnose.lab import Lab
from ..diagnose.rig import Rig
from ..diagnose.trial import Build, Result, Trial
from ..engines.base import HALF_ROUNDING, INT8_ROUNDING
from ..engines.worker import EngineFailed
from ..errors import CannotCheck, suggest
from ..graph import external, randomness, walk
from ..graph.index import Graph
from ..graph.load import load, require_own_data
from ..inputs.choose import Chooser, Rejected, weak_outputs
from ..inputs.samples import Sample, read_samples
from ..options import Options
from ..records import Runs
from . import named
from .reference import ReferenceModel
from .twice import TWIN_BYTES, run_twice

RUNS_WHEN_VARYING = 12


@dataclass
class Comparison:
    """Of the first sample that failed, or else of the first."""

    lab: Lab
    trial: Trial
    sample: Sample
    runs: Runs | None = None
    notes: list[str] = field(default_factory=list)


class Subject:
    """A model file with all that is needed to compare it on any sample."""

    def __init__(self, rig: Rig, path: Path, options: Options, program: Future[Path]) -> None:
        self.rig, self.path, self.options, self.program = rig, path, options, program
        written = [*(path for path, _ in options.output_files), *([Path(f"{options.fix}.data")] if options.fix else [])]
        self.graph = graph = load(path, written)
        if options.fix and external.spans(graph.model):
            require_own_data(Path(options.fix))
        rig.limits.nodes = sum(1 for _ in walk.all_nodes(graph.nodes))
        rig.limits.model_bytes += sum(span.length for _, span in external.spans(graph.model))
        other_path = Path(options.against) if options.against else None
        self.other = load(other_path, written) if other_path else None
        if self.other:
            _require_same_interface(graph, self.other, options)
            rig.model_rounding = abs(_rounding(graph) - _rounding(self.other))
            named.require_known(self.other, options.names, str(other_path))
        named.require_known(graph, options.names, path.name)
        self.chooser = Chooser(graph, options)
        self.samples = read_samples(options.sources, self.chooser.slots)
        self.random = randomness.random_nodes(self.other or graph)
        self.drawn = randomness.draws(self.other or graph) if self.random else []
        if self.other and set(self.drawn) != set(randomness.draws(graph)):
            raise CannotCheck("The two models name their random tensors differently, so they cannot be frozen alike.")
        self.reference = ReferenceModel(rig, self.other or graph, other_path or path, self.drawn)
        self.outputs = [
            name
            for name in dict.fromkeys(graph.outputs)
            if name in self.reference.graph.producer.keys() | self.reference.outputs
        ]

    def compare(self, *, prefetch: bool) -> Comparison:
        """`prefetch` has the reference record its tensors while the target is still converting."""
        rig, first, failed = self.rig, None, None
        wrong = total = 0
        for round_number in range(self.options.trials):
            for given in self.samples:
                comparison = self.compare_sample(
                    given, round_number, prefetch=prefetch and not total, fresh=bool(total)
                )
                total, first = total + 1, first or comparison
                if not comparison.trial.result.passed:
                    wrong, failed = wrong + 1, failed or comparison
                if first.sample is comparison.sample and not comparison.trial.result.repeats(first.trial.result):
                    rig.varies = True
        assert first
        chosen = failed or first
        if total > 1:
            chosen.runs = Runs(wrong, total)
        elif rig.varies and not self.options.names:
            repeats = [chosen.trial, *chosen.lab.rerun(chosen.trial.build, rig.tolerance, RUNS_WHEN_VARYING - 1)]
            failing = [trial for trial in repeats if trial.result.symptoms]
            chosen.trial, chosen.runs = (failing or repeats)[0], Runs(len(failing), len(repeats))
        if rig.varies:
            chosen.notes.append("The target gives different results from one process to the next.")
        return chosen

    def compare_sample(
        self, given: Sample, round_number: int, *, prefetch: bool = False, fresh: bool = False
    ) -> Comparison:
        rig = self.rig
        rig.progress("running the reference")
        try:
            sample, expected = self.chooser.complete(given, round_number, self.reference.run)
        except Rejected as rejection:
            raise self.reference.refusal(given.values, rejection) from None
        lab = self.lab_on({**sample.values, **{name + randomness.DRAWN: expected[name] for name in self.drawn}})
        if prefetch:
            rig.workshop.submit(lab.tape.prefetch)
        rig.progress(f"converting and running on {rig.target.traits.description}")
        frozen = None
        if self.random and not rig.target.spec.program:
            frozen = rig.workshop.submit(lambda: lab.build(lab.nodes, rig.target.cuts, lab.outputs, shield=True))
        untouched = self._untouched(lab, sample.values, expected)
        notes = list(sample.notes)
        if self.random:
            trial = self._frozen(untouched, frozen, lab, notes)
            lab = lab if trial.build is not untouched else Lab(rig, self.graph, sample.values, self.outputs, self.other)
        else:
            trial = (
                lab.rerun(untouched, rig.tolerance, 1)[0]
                if fresh and untouched.program
                else run_twice(lab, untouched, read_ahead=prefetch)
            )
        if self.options.names:
            trial = named.compare_named(lab, trial, self.options.names, notes)
        if trial.result.unknown:
            raise CannotCheck(f"The engines cannot be compared: {trial.result.unknown}.")
        if trial.result.passed and (weak := weak_outputs(trial.build.expected)):
            notes.append(
                f"On these inputs {', '.join(map(repr, weak[:3]))} is constant, empty or saturated, so a match there "
                "means little. Give real inputs with --inputs."
            )
        return Comparison(lab, trial, sample, notes=notes)

    def lab_on(self, feeds: Values) -> Lab:
        """`feeds` include the values that random ops are frozen to."""
        graphs, outputs = [self.graph, self.other], self.outputs
        if self.random:
            outputs = list(dict.fromkeys([*outputs, *randomness.cut_off(self.graph)]))
            graphs = [graph and randomness.frozen(graph, feeds, self.options.seed) for graph in graphs]
        assert graphs[0]
        return Lab(self.rig, graphs[0], feeds, outputs, graphs[1])

    def _untouched(self, lab: Lab, feeds: Values, expected: Values) -> Build:
        names = {name: name for name in self.outputs}
        known = {name: expected[name] if name in expected else lab.tape[name] for name in names}
        build = Build(frozenset(self.graph.upstream(names)), self.rig.limits.whole, feeds, names, known)
        build = build if self.rig.target.spec.program else replace(build, model=self.path)
        if self.rig.limits.model_bytes < TWIN_BYTES:
            self.rig.target.cuts.start()
        try:
            return replace(build, program=self.program.result())
        except EngineFailed as error:
            return replace(build, setback=Result(failure=error.failure))

    def _frozen(self, untouched: Build, frozen: Future[Build] | None, lab: Lab, notes: list[str]) -> Trial:
        """The untouched model has to run. Only the frozen one has values that can be compared."""
        if frozen is None:
            raise CannotCheck("The model has random ops, which cannot be frozen in a converted file. Leave out model=.")
        trial = lab.run(untouched, self.rig.tolerance, self.rig.target.whole)
        if trial.result.failure:
            return trial
        kinds = ", ".join(sorted({node.op_type for node in self.random}))
        notes.append(
            f"{len(self.random)} random nodes ({kinds}) were frozen to the same values on both engines. "
            "The target's own random numbers were not checked."
        )
        return run_twice(lab, frozen.result(), read_ahead=False)


def _rounding(graph: Graph) -> float:
    if any(re.search("Quantize|QLinear|Integer", node.op_type, re.IGNORECASE) for node in graph.nodes):
        return INT8_ROUNDING
    half = any(tensor.data_type == TensorProto.FLOAT16 for tensor in walk.all_tensors(graph.model))
    return HALF_ROUNDING if half else 0.0


def _require_same_interface(graph: Graph, other: Graph, options: Options) -> None:
    for name in other.inputs.keys() - graph.inputs.keys():
        raise CannotCheck(
            f"{options.against} takes an input {name!r} that the model does not.{suggest(name, graph.inputs)}"
        )
    made = other.producer.keys() | other.outputs
    missing = [name for name in graph.outputs if name not in made]
    if missing and (not options.names or len(missing) == len(graph.outputs)):
        raise CannotCheck(
            f"{options.against} has no tensor {missing[0]!r}, which is an output of the model."
            f"{suggest(missing[0], made)} Tensors are matched by name, so rename it in one of the two."
        )
