"""The one object with state: the engines, what they have answered, the deadline and the log."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..arrays import Values, is_float, size_in_bytes
from ..engines import registry
from ..engines.packing import Packing
from ..engines.protocol import Script, Trace
from ..engines.spec import EngineSpec
from ..engines.workers import resources
from ..engines.workers.connection import EngineFailed
from ..engines.workers.heap import THREES, ZEROS
from ..engines.workers.worker import Program, Variant, Worker
from ..engines.workers.workspace import Workers
from ..errors import CannotCheck
from ..float16 import LARGEST
from ..graph.cut import CannotCut
from ..graph.index import Graph
from ..graph.shells import Shell
from ..metrics import task
from ..options import Options
from ..records import Probe
from ..search.shrink import Nodes
from ..tolerance import DEFAULT_RTOL, Tolerance, from_options
from . import allowance, control, noise
from .builds import LIGHT, QUICK_BYTES, Build, Builder, Source
from .case import Case
from .experiment import Doubt, Experiment, Form, Repeat
from .observation import YES, Observation
from .readings import Readings
from .reference import Reference
from .repeats import TWIN_BYTES, Repeats
from .start import Started
from .values import ReferenceValues

BUILDS_ON = {Repeat.BOTH_FILLS: Repeat.PROBE, Repeat.COUNTED: Repeat.SIDE_BY_SIDE}
SLOW = 20  # times this machine: an emulator, on which a whole model takes many seconds
CACHE_SHARE = 8  # the tensors and converted files of past experiments get this part of the memory budget


class OutOfTime(Exception):
    """The user's limit on the search has passed."""


@dataclass
class _Clock:
    deadline: float = math.inf
    stopped: bool = False


@dataclass
class _Memory:
    responses: dict[Nodes, float] = field(default_factory=dict)
    floors: dict[tuple[object, ...], Observation] = field(default_factory=dict)
    observations: dict[Experiment, Observation] = field(default_factory=dict)
    builds: weakref.WeakValueDictionary[Experiment, Build] = field(default_factory=weakref.WeakValueDictionary)


class Oracle:
    def __init__(
        self, reference: Reference, target: Workers, tolerance: Tolerance, progress: Callable[[str], None]
    ) -> None:
        self.reference, self.target, self.tolerance, self.progress = reference, target, tolerance, progress
        self.workspace, self.limits = reference.workspace, reference.limits
        self.model_rounding = 0.0  # as `Engine.rounding`, where one of two models is a lossy copy of the other
        self.read_ahead = False  # a search will follow if the model fails, so take its readings at once
        self._clock = _Clock()
        self.probes: list[Probe] = []
        self.suspected: Nodes = frozenset()  # the narrowest set in the search for the current fault
        self._shipped: dict[Path, Source] = {}
        self._builder = Builder(reference)
        self._memories: weakref.WeakKeyDictionary[Case, _Memory] = weakref.WeakKeyDictionary()
        self._with_tensors: deque[tuple[_Memory, Experiment, int]] = deque()
        self._readings: Readings | None = None
        self._shells: dict[str, bool] = {}
        self._has_hung = False  # then one probe could starve another, of time or of memory
        self._lock = threading.Lock()

    @classmethod
    def of(cls, started: Started, model: Path, options: Options, progress: Callable[[str], None]) -> Oracle:
        reference = Reference(started.workspace, started.reference, started.limits, options.memory_mb << 20)
        oracle = cls(reference, started.target, from_options(options.rtol, options.atol), progress)
        oracle._adopt(started, model)
        if started.lossless:
            oracle.lossless._adopt(started.lossless, model)
        return oracle

    def _adopt(self, started: Started, model: Path) -> None:
        self._shipped[model] = Source(
            started.source, started.limits.whole, is_shipped=True, is_unrun=True, programs=started.programs
        )

    @cached_property
    def lossless(self) -> Oracle:
        """For the same target with float weights, which may be this one."""
        return self.on(self.target.spec.lossless or self.target.spec)

    def on(self, spec: EngineSpec) -> Oracle:
        """For the same target under other options. Both stop together."""
        if spec == self.target.spec:
            return self
        other = Oracle(self.reference, self.workspace.workers(spec, under_test=True), self.tolerance, self.progress)
        other.model_rounding, other._clock = self.model_rounding, self._clock
        for worker in (other.target.spare, other.target.main):
            worker.start()
        return other

    @cached_property
    def packing(self) -> Packing | None:
        return registry.packing(self.target.spec)

    @property
    def deadline(self) -> float:
        return self._clock.deadline

    @deadline.setter
    def deadline(self, deadline: float) -> None:
        self._clock.deadline = deadline

    @property
    def stopped(self) -> bool:
        """By Ctrl-C or the deadline: start nothing more."""
        return self._clock.stopped

    @stopped.setter
    def stopped(self, stopped: bool) -> None:
        self._clock.stopped = stopped

    @property
    def is_slow(self) -> bool:
        return self.slowness > SLOW

    @property
    def engine_notes(self) -> list[str]:
        return list({**self.reference.workers.notes, **self.target.notes})

    @cached_property
    def rounding(self) -> float:
        return max(self.target.traits.rounding, self.reference.workers.traits.rounding, self.model_rounding)

    @property
    def is_lossy(self) -> bool:
        return self.rounding > 0

    @property
    def half(self) -> bool:
        return self.target.traits.half

    def response_in_float16(self, case: Case, nodes: Nodes) -> float:
        responses = self._memories.setdefault(case, _Memory()).responses
        if nodes not in responses:
            responses[nodes] = noise.response_in_float16(self.reference, case, nodes)
        return responses[nodes]

    @cached_property
    def slowness(self) -> float:
        spec = self.target.spec
        return self.target.traits.pace / resources.pace() if spec.python or spec.ssh else 1.0

    @cached_property
    def blame(self) -> Tolerance:
        """What a cut is held to."""
        return allowance.for_any_node(self.rounding)

    @cached_property
    def hint(self) -> Tolerance:
        """What a tensor inside the model is held to. It carries the rounding of all the nodes before it."""
        return Tolerance(max(min(self.tolerance.rtol, DEFAULT_RTOL), self.blame.rtol), floor=self.blame.floor)

    def allowance(self, case: Case, nodes: Collection[int]) -> Tolerance:
        """What these very nodes may add: less than `blame` if they are plain float32 arithmetic on both engines."""
        graph, exact = case.graph, set(self.target.traits.exact_ops) & set(self.reference.workers.traits.exact_ops)
        if self.rounding or case.against or any(graph.nodes[node].op_type not in exact for node in nodes):
            return self.blame
        results = [case.array(name) for node in nodes for name in graph.results[node]]
        narrow = any(is_float(result) and result.dtype.itemsize < 4 for result in results)
        tight = allowance.for_arithmetic(case, nodes)
        return self.blame if narrow or tight.rtol >= self.blame.rtol else tight

    def call(
        self, graph: Graph, feeds: Values, outputs: Sequence[str], results: Values | None = None
    ) -> ReferenceValues:
        return ReferenceValues(self.reference, graph, feeds, outputs, results or {})

    def case(self, graph: Graph, feeds: Values) -> Case:
        """A model that stands alone, called once."""
        outputs = tuple(dict.fromkeys(graph.outputs))
        return Case(graph, outputs, (self.call(graph, feeds, outputs),))

    def observe(self, case: Case, experiment: Experiment, *, tensors: bool = False) -> Observation:
        """Remembered. With `tensors`, it is run again if its tensors have been forgotten."""
        return self._observe(case, experiment, tensors, self.target.spare)

    def ahead(self, case: Case, experiments: Iterable[Experiment]) -> None:
        """Of independent probes that are asked for in this order. If the first is new, it runs beside the next new one.

        Where there is doubt, a probe takes both cores itself.
        """
        known, upcoming = self._memories.setdefault(case, _Memory()).observations, iter(experiments)
        first = next(upcoming, None)
        if first is None or first in known or first.isolation.doubt > Doubt.NONE:
            return
        second = next((item for item in upcoming if item not in known and item.model != first.model), None)
        if second is None or self.limits.model_bytes >= TWIN_BYTES or self._has_hung:
            return
        # The second may not be asked for after all, so it must not keep the first waiting.
        if sum(map(case.graph.weights, second.nodes)) <= 2 * sum(map(case.graph.weights, first.nodes)) + LIGHT:
            beside = self.workspace.submit(self._observe, case, second, False, self.target.main)
            self.observe(case, first)
            beside.result()

    def in_turn(self, case: Case, experiments: Sequence[Experiment]) -> Iterator[Observation]:
        """The answers to independent probes, two at a time."""
        for number, experiment in enumerate(experiments):
            self.ahead(case, experiments[number:])
            yield self.observe(case, experiment)

    def readings(
        self, case: Case, experiment: Experiment, fill: int, *, anew: bool = False, sparse: bool | None = False
    ) -> Readings:
        """The tensors inside an experiment's converted model. `anew` takes them again, in a new process.

        Only the latest are held. If `sparse` is None, either kind will do.
        """
        build, last, main = self.build(case, experiment), self._readings, self.target.main
        if anew or last is None or (last.build, last.fill) != (build, fill) or sparse not in (None, last.sparse):
            if last:
                last.release()
            if anew:
                main.stop()
                main.stir()
            self._readings = last = Readings(case, build, fill, main, self.hint, self.check_time, anew, bool(sparse))
        return last

    def effect(self, case: Case, expected: Values, actual: Values, tolerance: Tolerance) -> Observation:
        """How the outputs move when the reference carries `actual` forward in place of `expected`."""
        after = case.values.replay(actual, case.outputs)
        before = case.values.replay({} if self.reference.faithful else expected, case.outputs)
        if before is None or after is None:
            return Observation(unknown="the reference cannot go on from the target's values")
        return Observation(task.judge(before, after, tolerance)[0])

    def noise_floor(self, case: Case, nodes: Nodes, outputs: Sequence[str], tolerance: Tolerance) -> Observation:
        floors, key = self._memories.setdefault(case, _Memory()).floors, (nodes, tolerance, *outputs)
        if key not in floors:
            self.progress("measuring the noise floor")
            floors[key] = noise.floor(self.reference, self.target, case, nodes, outputs, tolerance)
        return floors[key]

    @cached_property
    def control(self) -> Observation:
        """Whether the target runs a trivial model. If not, no failure of it says anything about the user's."""
        return control.observe(self)

    def runs_in(self, shell: Shell) -> bool:
        """Whether a trivial model is seen to run inside such a shell."""
        if shell.attribute not in self._shells:
            self._shells[shell.attribute] = control.observe(self, shell).passes is YES
        return self._shells[shell.attribute]

    def beyond_float16(self, case: Case) -> dict[str, float]:
        """The reference's tensors that float16 cannot hold, in graph order and with their largest value."""
        return case.values.beyond(LARGEST) if not (self.half or case.against) else {}

    def switches(self, op_types: Sequence[str]) -> dict[str, Variant]:
        return self.target.spare.switches(op_types)

    def without(self, passes: Sequence[str]) -> tuple[str, Variant]:
        return next(iter(self.target.spare.without(passes).items()))

    def trace(self, case: Case, experiment: Experiment, variant: Variant = ()) -> Trace | None:
        try:
            source = self.build(case, experiment).source
            return self.target.spare.trace(source.path, source.allowed, variant)
        except (CannotCut, CannotCheck):
            return None

    def is_at_run_time(self, variant: Variant) -> bool:
        """Whether these options need no new conversion."""
        return all(key in self.target.traits.run_options for key, _ in variant)

    def scripts(self, feeds: Values, expected: Values) -> tuple[Script | None, Script | None]:
        """The target's part of a reproducer, and the reference's if that can run beside it."""
        live = (
            self.reference.workers.spec.name == "ort"
            and self.reference.faithful
            and not (self.target.spec.python or self.target.spec.ssh)
        )
        return self.target.spare.script(feeds, expected), self.reference.workers.main.script({}, {}) if live else None

    def seconds(self, case: Case, experiment: Experiment) -> float | None:
        """What one run takes on the target, without loading."""
        ran = self.build(case, experiment).run(self.target.main, ZEROS, experiment.tolerance)
        return self.target.main.seconds if ran.actual else None

    def program(self, case: Case, experiment: Experiment) -> Program | None:
        """None if it does not convert."""
        try:
            return self.build(case, experiment).source.program(self.target.spare, ZEROS)
        except EngineFailed:
            return None

    def round_float16(self, file: Path) -> None:
        """For a float16 model: from here on, a target that would compute it in float32 does not."""
        spec = self.target.spec
        for option in self.target.traits.true_half.items():
            spec = spec.with_option(*option)
        if spec != self.target.spec:
            for early in self._shipped.pop(file).programs.values() if file in self._shipped else ():
                early.exception()
            self.target = self.workspace.workers(spec, under_test=True)

    def convert_for_second_fill(self, file: Path) -> None:
        """On the other core, if that was put off in the hope that one conversion would do."""
        if (source := self._shipped.get(file)) and THREES not in source.programs:
            source.programs[THREES] = self.workspace.submit(source.convert, self.target.main, THREES)

    def start_afresh(self, file: Path) -> None:
        """From here on, new processes, and a new conversion where that is quick."""
        for worker in (self.target.main, self.target.spare):
            worker.stop()
        if self.limits.model_bytes < QUICK_BYTES:
            self._shipped[file].programs.clear()

    def check_time(self) -> None:
        if self.stopped or time.monotonic() > self.deadline:
            raise OutOfTime

    def _observe(self, case: Case, experiment: Experiment, tensors: bool, worker: Worker) -> Observation:
        memory = self._memories.setdefault(case, _Memory())
        known = memory.observations.get(experiment)
        if known is None or (tensors and known.build is None):
            memory.observations[experiment] = known = self._run(case, experiment, worker)
            self._has_hung |= any(symptom.kind == "timeout" for symptom in known.symptoms)
            if isinstance(known.build, Build):
                size = known.build.size + sum(map(size_in_bytes, known.actual.values()))
                with self._lock:
                    self._keep_within_budget(memory, experiment, size)
        return known

    def _run(self, case: Case, experiment: Experiment, worker: Worker) -> Observation:
        self.check_time()
        if experiment.form is not Form.SHIPPED and not self.target.traits.can_cut:
            return Observation(unknown="the target runs nothing: its tensors were saved elsewhere")
        self.limits.slowness = self.slowness
        try:
            build = self.build(case, experiment)
        except CannotCut as error:
            return Observation(unknown=str(error))

        def read(sparse: bool) -> Observation | None:
            """For the search that follows a failure, or for a closer look at a healed model's outputs."""
            is_first = self.read_ahead and experiment.form is Form.SHIPPED
            may_be_close = experiment.tolerance.closer and not build.closely.keys().isdisjoint(case.outputs)
            if len(case.calls) > 1 or not (is_first or (may_be_close and not experiment.isolation.thorough)):
                return None
            readings = self.readings(case, experiment, experiment.isolation.fill, sparse=sparse)
            return readings.of_outputs(experiment.tolerance)

        fewer = BUILDS_ON.get(experiment.isolation.repeat)
        earlier = self._observe(case, experiment.repeated(fewer), True, worker) if fewer else None
        pace = self.check_time, self.is_slow, self.is_lossy
        repeats = Repeats(self.workspace, self.target, worker, build, experiment.tolerance, *pace)
        return repeats.observe(experiment.isolation, earlier, read)

    def build(self, case: Case, experiment: Experiment) -> Build:
        builds = self._memories.setdefault(case, _Memory()).builds
        if (build := builds.get(experiment.model)) is None:
            if experiment.variant and experiment.form is not Form.SHIPPED and self.is_at_run_time(experiment.variant):
                plain = self.build(case, replace(experiment, variant=()))  # its conversion serves
                build = replace(plain, source=replace(plain.source, variant=experiment.variant))
            elif experiment.base:
                build = self._builder.patched(case, experiment, self.build(case, experiment.base))
            elif experiment.form is Form.SHIPPED:
                assert case.file
                build = self._builder.shipped(case, experiment, self._source(case.file, experiment))
            else:
                build = self._builder.cut(case, experiment)
            closely = allowance.for_each_element(case, build.outputs)
            builds[experiment.model] = build = replace(build, closely=closely, progress=self.progress)
        return build

    def _source(self, file: Path, experiment: Experiment) -> Source:
        plain = self._shipped.setdefault(file, Source(file, self.limits.whole, is_shipped=True))
        plain.size = self.limits.model_bytes
        if not experiment.variant:
            return plain
        same_file = self.is_at_run_time(experiment.variant)
        return replace(
            plain, variant=experiment.variant, programs=dict(plain.programs if same_file else {}), layouts={}
        )

    def _keep_within_budget(self, memory: _Memory, experiment: Experiment, size: int) -> None:
        kept = self._with_tensors
        kept.append((memory, experiment, size))
        while len(kept) > 64 or (
            len(kept) > 2 and sum(item[2] for item in kept) > self.reference.budget // CACHE_SHARE
        ):
            memory, experiment, _ = kept.popleft()
            memory.observations[experiment] = replace(
                memory.observations[experiment], expected={}, actual={}, doubtful=(), build=None
            )
