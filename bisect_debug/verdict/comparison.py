"""What the verdict rests on."""

from __future__ import annotations

from dataclasses import dataclass

from ..experiment.case import Case
from ..experiment.experiment import Experiment
from ..experiment.observation import Observation
from ..inputs.cover import Answered
from ..inputs.samples import Sample
from ..records import Measure, Runs


@dataclass(frozen=True)
class Comparison:
    """Of the first sample that failed, or else of the first."""

    case: Case
    experiment: Experiment
    whole: Observation  # of the model's outputs
    asked: Observation  # the same, unless the user named other tensors
    sample: Sample
    runs: Runs | None = None
    notes: tuple[str, ...] = ()
    others: tuple[Case, ...] = ()  # each further call that was not seen to pass
    calls: tuple[Answered, ...] = ()  # all that were fed, in order
    measures: tuple[Measure, ...] = ()  # over all of them
    every: Case | None = None  # with all of them
    worst: int = 0  # the number of `sample` among them

    @property
    def samples(self) -> tuple[Sample, ...]:
        return tuple(sample for sample, _ in self.calls)
