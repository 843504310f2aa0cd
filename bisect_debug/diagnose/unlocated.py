"""What can still be said where no new conversion of any nodes shows the fault."""

from __future__ import annotations

from collections.abc import Sequence

from ..experiment.experiment import Experiment, Form, Isolation, Repeat
from ..experiment.observation import NO, UNKNOWN, YES
from ..experiment.oracle import Oracle
from ..experiment.readings import Readings
from . import checks
from .fault import Fault, check
from .prober import Prober
from .remainder import Remainder


def in_converted_file(rest: Remainder, oracle: Oracle, readings: Readings, wrong: Sequence[str]) -> Fault | None:
    """For a file that was converted elsewhere: the nodes are fed and judged inside it."""
    case, base = rest.case, (rest.experiment.base or rest.experiment).model
    if not (oracle.target.spec.converted and oracle.target.traits.patchable and base.form is Form.SHIPPED):
        return None
    for name in wrong:
        unit = readings.unit([case.graph.producer[name]])
        experiment = Experiment(unit, oracle.blame, Form.PATCHED, (name,), base, isolation=Isolation(Repeat.CLEAN))
        seen = oracle.observe(case, experiment, tensors=True)
        wrong_here = seen.actual and seen.passes is NO
        if wrong_here and oracle.effect(case, seen.expected, seen.actual, oracle.tolerance).passes is not YES:
            made = (checks.control(oracle), check("fails_in_file", YES))
            return Fault(case, unit, seen.symptoms[0], made, experiment, seen)
    return None


def nowhere(rest: Remainder, prober: Prober) -> Fault:
    whole = prober.observe(prober.within) if prober.within else None
    if whole is not None and whole.unknown:
        made = check("located", UNKNOWN, f"The model cannot be cut: {whole.unknown}.")
    elif whole is not None and (prober.shows(whole, rest.symptom) is YES or whole.error > rest.wrong.error / 2 > 0):
        made = check(
            "located",
            NO,
            "The model fails, but no part of it that fails alone could be told from harmless differences.",
        )
    elif whole is not None and whole.passes is NO:
        made = check("located", NO, "The same nodes, written to a new file and converted, fail in another way.")
    else:
        made = check(
            "located",
            NO,
            "The same nodes, written to a new file and converted, do not fail. The cause lies in the form of the file, "
            "such as its node order, dead nodes or declared types, or in how it was converted.",
        )
    return Fault(rest.case, frozenset(), rest.symptom, (made,), rest.experiment, rest.observation)
