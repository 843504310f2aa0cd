"""The frozen records that a run returns. docs/formats.md describes their JSON form."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["match", "diverged", "error"]
Kind = Literal["value", "shape", "crash", "timeout", "unsupported", "precision", "amplified", "missing", "range"]
CheckName = Literal[
    "control", "fails_alone", "minimal", "inseparable", "lasts_in_place", "own_error", "beyond_rounding",
    "follows_fill", "reaches_output", "adds_to_error", "rest_heals", "refused_by_name", "fails_in_file", "needs_shell",
    "narrowed", "steady", "right_for_operands", "errors_add_up", "amplifies", "noise_floor", "iterations_add_up",
    "made_there", "located", "finished", "out_of_range", "right_in_float32", "within_rounding", "adds_in_dump",
    "right_unquantised", "right_for_weights", "wrong_for_weights", "weights_garbled", "sparing_heals", "fails_again",
]  # fmt: skip
ROUNDING_KINDS = ("precision", "amplified")  # no node is wrong
EXIT_STATUS: dict[Verdict, int] = {"match": 0, "diverged": 1, "error": 2}


@dataclass(frozen=True)
class Difference:
    """One tensor, compared. `score` is the worst error over what it is allowed, so above 1 is wrong."""

    name: str
    status: Literal["agrees", "value", "shape"]
    expected_type: str
    actual_type: str
    score: float = 0.0
    max_error: float = 0.0
    relative_error: float = 0.0
    wrong: int = 0
    size: int = 0
    worst_index: tuple[int, ...] = ()
    worst_expected: str = ""
    worst_actual: str = ""
    metric: str = ""  # the one that `status` and `score` come from, if any

    @property
    def agrees(self) -> bool:
        return self.status == "agrees"


@dataclass(frozen=True)
class Measure:
    """A metric's value over `count` rows, vectors, detections or samples. `least` is None if it is only shown."""

    metric: str
    outputs: tuple[str, ...]
    value: float
    count: int
    least: float | None = None

    @property
    def passes(self) -> bool:
        return self.least is None or self.value >= self.least

    @property
    def share_taken(self) -> float:
        """Of the loss that the bound allows, taking 1 for the best value. Above 1 exactly if it does not pass."""
        if self.least is None:
            return 0.0
        if self.least < 1:
            return max(1 - self.value, 0) / (1 - self.least)
        return 0.0 if self.passes else 1 + self.least - self.value


@dataclass(frozen=True)
class Failure:
    """An engine gave no result. `message` is its own."""

    kind: Literal["crash", "timeout", "unsupported"]
    stage: str  # convert, load or run
    message: str = ""
    signal: str = ""
    op_types: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeDetail:
    label: str
    op_type: str
    attributes: dict[str, str]
    inputs: tuple[tuple[str, str], ...]  # name and type
    outputs: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Runs:
    wrong: int
    total: int


@dataclass(frozen=True)
class Contribution:
    """Nodes whose own error, carried forward alone, moves the output by `final_error` of its scale."""

    nodes: tuple[str, ...]
    op_types: tuple[str, ...]
    added_error: float
    final_error: float
    alone: Measure | None = None  # the metric when only their weights are rounded


@dataclass(frozen=True)
class Opinion:
    """What onnx's reference evaluator makes of a finding."""

    blames: Literal["target", "reference", "neither", "unknown"]
    text: str


@dataclass(frozen=True)
class Check:
    """One question about a finding. `holds` is None if no experiment could answer it."""

    name: CheckName
    holds: bool | None
    detail: str = ""


Stage = Literal["import", "pass", "geometry", "kernel", "unknown"]


@dataclass(frozen=True)
class Origin:
    """The part of the engine that is wrong. It is proven if turning that part off cures the nodes, else a suspect."""

    stage: Stage = "unknown"
    names: tuple[str, ...] = ()  # in the engine's source
    proven: bool = False
    reason: str = ""
    became: tuple[str, ...] = ()  # the ops that the converter made of the nodes


@dataclass(frozen=True)
class Version:
    """Of the target, in another environment. `fails` is None if the nodes could not be run there."""

    engine: str
    fails: bool | None
    detail: str = ""


@dataclass(frozen=True)
class Unchecked:
    nodes: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Finding:
    kind: Kind
    nodes: tuple[str, ...]
    op_types: tuple[str, ...]
    scope: tuple[str, ...] = ()
    proven: bool = False
    proof: tuple[str, ...] = ()  # a sentence for each check
    route: tuple[str, ...] = ()  # for each entry of `scope`: the branch, iteration or function
    details: tuple[NodeDetail, ...] = ()
    difference: Difference | None = None
    failure: Failure | None = None
    pattern: str = ""
    runs: Runs | None = None
    opinion: Opinion | None = None
    contributions: tuple[Contribution, ...] = ()
    reference_nodes: tuple[str, ...] = ()  # with --against: the nodes of the other model
    switch: str = ""  # a converter command that cures it
    checks: tuple[Check, ...] = ()
    origin: Origin | None = None
    carriers: tuple[str, ...] = ()  # those of `nodes` that only pass a tensor on: the fault lasts without them
    versions: tuple[Version, ...] = ()

    @property
    def leading(self) -> list[tuple[str, str]]:
        """The label and op type of each node that matters."""
        return [item for item in zip(self.nodes, self.op_types, strict=True) if item[0] not in self.carriers]

    @property
    def cause(self) -> str:
        """Equal for repeats of one fault, in one model or many."""
        ops = sorted(set(self.op_types)) if self.kind == "unsupported" else sorted(self.op_types)
        return f"{self.kind}: {' + '.join(ops) or ('an output' if self.kind == 'missing' else 'not located')}"


@dataclass(frozen=True)
class Probe:
    node: str
    position: int
    outcome: str
    method: str  # read or cut


@dataclass(frozen=True)
class Layer:
    """A row of the layer table. Errors are shares of the tensor's scale; None where it cannot be seen."""

    position: int
    tensor: str
    node: str
    op_type: str
    type: str
    status: str
    carried_error: float | None = None
    added_error: float | None = None
    max_error: float | None = None
    relative_error: float | None = None
    cosine: float | None = None
    sqnr_db: float | None = None
    reference_nans: int | None = None
    target_nans: int | None = None


@dataclass(frozen=True)
class InputUsed:
    name: str
    type: str
    origin: str


@dataclass(frozen=True)
class Reproducer:
    folder: str
    nodes: tuple[str, ...]
    verified: bool
    model_bytes: int
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Candidate:
    """One way to convert that was tried. `value` is that of the metric, or else the error as a share of the scale."""

    label: str
    size: int
    value: float
    passes: bool
    chosen: bool = False


@dataclass(frozen=True)
class Repair:
    written: str | None  # the repaired file, only if every check held
    changes: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    remaining: tuple[str, ...] = ()
    run_time_ratio: float | None = None
    command: str = ""  # makes a converted file again
    metric: str = ""  # that the candidates are measured by, and its bound
    bound: float = 0.0
    candidates: tuple[Candidate, ...] = ()


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    model: str
    reference: str = ""
    target: str = ""
    error: str = ""
    inputs: tuple[InputUsed, ...] = ()
    tensors: tuple[Difference, ...] = ()
    failure: Failure | None = None
    runs: Runs | None = None
    findings: tuple[Finding, ...] = ()
    complete: bool | None = None  # whether the findings explain everything; None if not known
    notes: tuple[str, ...] = ()
    probes: tuple[Probe, ...] = field(default=(), repr=False)
    layers: tuple[Layer, ...] = field(default=(), repr=False)
    reproducers: tuple[Reproducer, ...] = ()
    repair: Repair | None = None
    seconds: float = 0.0
    unchecked: tuple[Unchecked, ...] = ()  # why `complete` is not known
    covered: tuple[str, ...] = ()  # the inputs of each call, in order
    unrun_branches: tuple[str, ...] = ()
    keep_float32: tuple[str, ...] = ()  # node names, for a float16 converter's `node_block_list`
    metrics: tuple[Measure, ...] = ()  # over all calls

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]


Status = Literal["new", "changed", "known", "fixed", "match", "error"]


@dataclass(frozen=True)
class TriagedModel:
    name: str
    status: Status
    model_bytes: int
    report: Report

    @property
    def is_regression(self) -> bool:
        return self.status in ("new", "changed")


@dataclass(frozen=True)
class Cause:
    cause: str
    models: tuple[str, ...]
    example: str  # the smallest of the models
    finding: Finding  # in that model


@dataclass(frozen=True)
class Triage:
    """`verdict` is "diverged" only for new or changed faults, and "match" only if every model was checked."""

    verdict: Verdict
    models: tuple[TriagedModel, ...] = ()
    causes: tuple[Cause, ...] = ()
    notes: tuple[str, ...] = ()
    error: str = ""

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]
