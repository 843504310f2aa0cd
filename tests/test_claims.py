"""Every claim of a report, held against the truth on random models with random quirks."""

import os

import pytest

from .simulation import scenario

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:16").split(":")))  # SEEDS=16:1000 looks further


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_proven_was_planted_and_complete_leaves_nothing_out(simulate, seed):
    case = scenario(seed)
    report = simulate(case.model, case.script, "yes" if seed % 4 else "no", inputs=case.feeds, all_faults=True)
    planted = [set(bug["to"]) for bug in case.bugs]
    reaching = [set(bug["to"]) for bug in case.bugs if case.reaches_output(bug)]
    proven = [set(finding.nodes) for finding in report.findings if finding.proven]
    story = case.script, report
    assert report.verdict != "error", story
    assert report.verdict == "diverged" or not reaching, story
    assert all(nodes in planted for nodes in proven), story
    if report.complete:
        assert all(any(nodes <= set(item.nodes) for item in report.findings) for nodes in reaching), story
    elif report.verdict == "diverged":
        assert report.unchecked, story
    if reaching and not any(quirk["does"] == "unfeedable" for quirk in case.script):
        assert proven, story


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stage", ["convert", "run"])
def test_an_engine_that_always_fails_gives_an_error(simulate, seed, stage):
    case = scenario(seed)
    report = simulate(case.model, [{"does": "crash", "to": [], "stage": stage}], inputs=case.feeds)
    assert report.verdict == "error" and not report.findings
