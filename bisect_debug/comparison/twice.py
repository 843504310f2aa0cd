"""The target's run of the whole model. It is made twice, because some faults show in only some processes."""

from __future__ import annotations

import time

from ..compare import compare
from ..diagnose.lab import Lab
from ..diagnose.readings import Readings
from ..diagnose.trial import Build, Trial

TWIN_BYTES = 256 << 20  # a larger model is not loaded twice at once
QUICK_RUNS, QUICK_SECONDS = 10, 0.025


def run_twice(lab: Lab, build: Build, *, read_ahead: bool) -> Trial:
    """The second run is beside the first, on another core. With `read_ahead` it takes the readings for a search."""
    rig = lab.rig
    whole = rig.target.whole
    if build.program is None or rig.limits.model_bytes >= TWIN_BYTES:
        return lab.run(build, rig.tolerance, whole)
    first = rig.workshop.submit(_repeatedly, lab, build)
    if read_ahead and (readings := Readings.of(lab, build)).survivors and len(lab.stages.nodes) == 1:
        seen = {name: readings.raw(name) for name in build.outputs}
        trial = first.result()
        if not trial.result.passed or all(compare(n, build.expected[n], seen[n], rig.tolerance).agrees for n in seen):
            return trial
        # Reading every tensor can itself break a healthy model, so it takes a plain run to tell.
    second = lab.run(build, rig.tolerance, whole)
    rig.varies = rig.varies or not second.result.repeats(first.result().result)
    return first.result() if second.result.passed else second


def _repeatedly(lab: Lab, build: Build) -> Trial:
    """A quick model runs several times, since a stray write may need another heap to hit something."""
    rig, lane = lab.rig, lab.rig.target.cuts
    assert lane.worker.traits  # its start does not count
    deadline = time.perf_counter() + QUICK_SECONDS
    trial = lab.run(build, rig.tolerance, lane)
    for _ in range(QUICK_RUNS):
        if trial.result.passed and time.perf_counter() < deadline:
            lane.stir()
            trial = lab.run(lab.anew(build, lane), rig.tolerance, lane)
            rig.varies = rig.varies or not trial.result.passed
    return trial
