"""Which versions of the target have a fault, so that a user knows whether to upgrade or to pin."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..diagnose.fault import Fault
from ..errors import CannotCheck
from ..experiment.experiment import Repeat
from ..experiment.observation import NO, YES
from ..experiment.oracle import Oracle
from ..records import Version
from ..report import words


def versions(oracle: Oracle, fault: Fault) -> Iterator[Version]:
    """The target's own first. None unless the user gave further environments."""
    spec, cut, seen = oracle.target.spec, fault.experiment, fault.observation
    if not (spec.others and cut and fault.fails_alone) or seen is None:
        return
    yield Version(oracle.target.traits.description, True)
    for python in spec.others:
        other = oracle.on(replace(spec, python=python, others=()))
        try:
            name = other.target.traits.description
            there = other.observe(fault.case, cut.repeated(Repeat.CLEAN, seen.doubt))
        except CannotCheck as error:
            yield Version(python, None, str(error))
            continue
        if there.passes is YES or there.shows(fault.symptom, seen.doubt) is YES:
            yield Version(name, there.passes is NO)
        elif there.unknown or other.control.passes is not YES:
            yield Version(name, None, there.unknown or "it fails on a trivial model too")
        else:
            yield Version(name, True, f"it {words.failure(there.failure)}" if there.failure else "in another way")
