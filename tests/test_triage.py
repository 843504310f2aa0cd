import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

import fixtures
from bisect_debug import CannotCheck, Report, read_report, triage_models
from bisect_debug.triage import baseline, pool

from .conftest import ROOT, command
from .test_command_line import CHAIN, hanging, started, wait_until

SMOOTH = "g (float[8,64] x, float[64,64] w_m) => (float[8,64] y) { y = MatMul (x, w_m) }"


def statuses(done):
    return {model["name"]: model["status"] for model in done.report["models"]}


@pytest.mark.slow
def test_every_fixture_gets_its_answer_and_copies_of_a_fault_are_one_cause(cli, tmp_path):
    (zoo := tmp_path / "zoo").mkdir()
    for name in fixtures.NAMES:
        fixtures.load(name).save(zoo)
    done = cli("triage", zoo, "--all", "-j", "2", "--html", "page.html")
    for model in done.report["models"]:
        assert [set(item["nodes"]) for item in model["report"]["findings"]] == fixtures.load(model["name"][:-5]).faults
    top = done.report["causes"][0]
    assert (done.status, top["cause"], len(top["models"])) == (1, "pass: FuseMatMulBias", 8)
    assert top["example"] == min(top["models"], key=lambda name: (zoo / name).stat().st_size)
    assert f"[{len(fixtures.NAMES)}/{len(fixtures.NAMES)}]" in done.err
    assert read_report(tmp_path / "report.json").causes[0].cause == top["cause"]


@pytest.mark.slow
def test_a_baseline_shows_the_regressions_of_other_flags(cli, saved, tmp_path):
    (
        saved(SMOOTH, "zoo/smooth.onnx"),
        saved("prelu_last_axis", "zoo/sub/known.onnx"),
        saved("healthy_decoys", "zoo/same.onnx"),
    )
    saved("cast_to_bool", "zoo/mended.onnx"), saved("cast_to_bool", "zoo/worse.onnx")
    assert cli("triage", "zoo", "--baseline", "base.json", "--update-baseline").status == 0
    written = (tmp_path / "base.json").read_text()
    assert cli("triage", "zoo/sub", "--baseline", "base.json", "--update-baseline").status == 0
    assert (tmp_path / "base.json").read_text() == written
    saved("healthy_decoys", "zoo/mended.onnx"), saved("prelu_last_axis", "zoo/worse.onnx")
    (tmp_path / "zoo.toml").write_text('\ufeff[models."smooth.onnx"]\r\nconvert_args = "--weightQuantBits 4"\r\n')
    done = cli(
        "triage", "zoo", "--baseline", "base.json", "--config", "zoo.toml", "--junit", "j.xml", "--markdown", "s.md"
    )
    assert done.status == 1
    assert statuses(done) == {
        "smooth.onnx": "new",
        "sub/known.onnx": "known",
        "same.onnx": "match",
        "mended.onnx": "fixed",
        "worse.onnx": "changed",
    }
    failed = [case.get("name") for case in ElementTree.parse(tmp_path / "j.xml").iterfind(".//testcase[failure]")]
    assert failed == ["smooth.onnx", "worse.onnx"]
    assert "| new | smooth.onnx |" in (tmp_path / "s.md").read_text()
    assert (tmp_path / "base.json").read_text() == written


@pytest.mark.slow
def test_a_known_fault_hides_no_new_one(cli, saved, tmp_path):
    shutil.copy(ROOT / "tests/stored/baseline-1.json", tmp_path / "base.json")
    saved("matmul_column", "zoo/model.onnx")
    assert statuses(cli("triage", "zoo", "--baseline", "base.json")) == {"model.onnx": "known"}
    saved("two_in_series", "zoo/model.onnx")
    assert statuses(cli("triage", "zoo", "--baseline", "base.json")) == {"model.onnx": "changed"}


def test_one_models_trouble_stops_no_other_and_is_never_a_pass(cli, saved, tmp_path):
    saved("healthy_decoys", "zoo/good.onnx"), saved(SMOOTH, "zoo/fed.onnx")
    np.savez(tmp_path / "zoo/fed.inputs.npz", x=np.ones((8, 64)))
    (tmp_path / "zoo/<b>@bad|.onnx").write_text("no model")
    done = cli("triage", "zoo", "--markdown", "s.md", "--junit", "j.xml")
    assert (done.status, statuses(done)) == (2, {"<b>@bad|.onnx": "error", "fed.onnx": "match", "good.onnx": "match"})
    assert done.report["models"][1]["report"]["inputs"][0]["origin"].startswith("fed.inputs.npz")
    assert "<b>" not in (tmp_path / "s.md").read_text() and "@" not in (tmp_path / "s.md").read_text()
    assert len(ElementTree.parse(tmp_path / "j.xml").findall(".//error")) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"baseline_version": 1, "mod', "damaged"),
        ('{"baseline_version": 1, "models": {"a": {"verdict": "fine"}}}', "damaged"),
        ('{"baseline_version": 3, "models": {}}', "newer release"),
        ('{"schema": 1}', "no baseline"),
    ],
)
def test_a_damaged_or_newer_baseline_is_refused_and_left(saved, tmp_path, text, cause):
    (baseline := tmp_path / "base.json").write_text(text)
    with pytest.raises(CannotCheck, match=cause):
        triage_models([saved(SMOOTH)], baseline=baseline, update_baseline=True)
    assert baseline.read_text() == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[models."*"]\nrtoll = 1', "Did you mean 'rtol'"),
        ('[models."*"]\nrtol = "1"', "must be a number"),
        ("[models.model.onnx]\nrtol = 1", "Quote a name with a dot"),
        ("rtol = 1", "only tables"),
        ("[models", "TOML"),
    ],
)
def test_a_mistake_in_the_config_is_named(saved, tmp_path, text, cause):
    (config := tmp_path / "zoo.toml").write_text(text)
    with pytest.raises(CannotCheck, match=cause):
        triage_models([saved(SMOOTH)], config=config)


@pytest.mark.slow
def test_an_interrupted_run_leaves_no_process_and_resumes(saved, tmp_path):
    saved(SMOOTH, "zoo/quick.onnx"), saved(CHAIN, "zoo/slow.onnx")
    call = ("triage", tmp_path / "zoo", "--target", "saboteur:does=hang", "-j", "1")
    process, scratch = started(tmp_path, *call)
    assert "quick.onnx" in process.stderr.readline()
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGTERM)
    assert "takes the run up again" in process.communicate()[1] and process.returncode == 2
    alive = psutil.wait_procs(children, timeout=10)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert [path.suffix for path in scratch.iterdir()] == [".journal"]
    saved(SMOOTH, "zoo/slow.onnx")
    done = subprocess.run(command(*call), env={**os.environ, "TMPDIR": str(scratch)}, capture_output=True, text=True)
    assert done.returncode == 0 and "Resumed: 1 model" in done.stdout and "quick.onnx" not in done.stderr
    assert not list(scratch.iterdir())


@pytest.mark.slow
def test_a_killed_pool_process_loses_no_model(saved, tmp_path):
    for number in range(12):
        saved("matmul_column", f"zoo/{number}.onnx")
    process, _ = started(tmp_path, "triage", tmp_path / "zoo", "-j", "1")
    process.stderr.readline()
    next(child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())).kill()
    process.communicate()
    assert [model["status"] for model in json.loads((tmp_path / "report.json").read_text())["models"]] == ["new"] * 12


def test_any_executor_will_do(saved):
    with ThreadPoolExecutor(2) as executor:
        triage = triage_models([saved(SMOOTH, "a.onnx"), saved("conv_bias", "b.onnx")], executor=executor)
    assert [model.status for model in triage.models] == ["match", "new"]


@pytest.mark.real
def test_a_dask_cluster_on_loopback(cli, saved):
    from distributed import LocalCluster

    saved(SMOOTH, "zoo/a.onnx"), saved("bare_lstm", "zoo/b.onnx")
    with LocalCluster(host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        done = cli("triage", "zoo", "--dask", cluster.scheduler_address)
    assert statuses(done) == {"a.onnx": "match", "b.onnx": "new"}


@pytest.mark.slow
def test_two_runs_that_update_one_baseline_keep_both_their_entries(saved, tmp_path):
    baseline, other = tmp_path / "base.json", saved("conv_bias", "other.onnx")

    def meanwhile(*_):
        triage_models([other], baseline=baseline, update_baseline=True)

    triage_models([saved(SMOOTH)], baseline=baseline, update_baseline=True, progress=meanwhile)
    assert json.loads(baseline.read_text())["models"].keys() == {"model.onnx", "other.onnx"}


def test_updates_at_the_same_moment_lose_nothing_and_leave_no_lock(tmp_path):
    def update(number):
        baseline.update(tmp_path / "base.json", [(f"{number}.onnx", Report("match", ""))])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(update, range(24)))
    assert len(baseline.read(tmp_path / "base.json")) == 24 and len(list(tmp_path.iterdir())) == 1


@pytest.mark.slow
def test_a_killed_run_takes_its_pool_and_its_engines_with_it(saved, tmp_path):
    saved(CHAIN, "zoo/a.onnx"), saved(CHAIN, "zoo/b.onnx")
    process, scratch = started(tmp_path, "triage", tmp_path / "zoo", "--target", "saboteur:does=hang", "-j", "2")
    wait_until(lambda: hanging(scratch) == 4)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=10)[1])
    assert [path.suffix for path in scratch.iterdir()] == [".journal"]


def test_a_script_needs_no_main_guard(saved, tmp_path):
    saved(SMOOTH, "zoo/a.onnx"), saved(SMOOTH, "zoo/b.onnx")
    (tmp_path / "script.py").write_text("import bisect_debug\nprint(bisect_debug.triage_models(['zoo']).verdict)")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("match\n", "")


def test_a_pool_on_windows_stays_within_its_limit(monkeypatch):
    monkeypatch.setattr(pool, "sys", SimpleNamespace(platform="win32"))
    with pool._pool(200) as executor:
        assert executor._max_workers == 61


@pytest.mark.slow
def test_a_model_that_corrupts_the_heap_gets_one_answer_and_harms_no_other(cli, saved):
    for number in range(8):
        saved("bare_lstm" if number % 2 else "healthy_decoys", f"zoo/{number:02}.onnx")
    reports = [model["report"] for model in cli("triage", "zoo", "-j", "4").report["models"]]
    answers = [(report["verdict"], [item["kind"] for item in report["findings"]]) for report in reports]
    assert answers == [("match", []), ("diverged", ["crash"])] * 4
