"""The model under test: the user's, less the faults found so far."""

from __future__ import annotations

from dataclasses import dataclass, field

from .lab import Lab
from .readings import Readings
from .trial import Result, Symptom, Trial


@dataclass
class Scene:
    lab: Lab
    trial: Trial
    wrong: Result  # the part of the trial's result that has to be explained
    patched: bool = False  # the converted model still holds those faults, and is fed past them
    readings: Readings = field(init=False)

    def __post_init__(self) -> None:
        self.readings = Readings.of(self.lab, self.trial.build)

    @property
    def symptom(self) -> Symptom:
        return self.wrong.symptoms[0]
