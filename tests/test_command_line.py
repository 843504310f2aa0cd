"""The contract: exit statuses, markers, files, and leaving nothing behind."""

import contextlib
import errno
import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import fixtures
from bisect_debug import check, debug, read_report
from bisect_debug.cli import progress

from .conftest import ROOT, command, renamed

MARKERS = ("TEST_SUCCESS", "TESTERROR", "First Error Node is :")
CHAIN = "g (float[4] x) => (float[4] y) { a = Sin (x)  [bad] b = Atan (a)  y = Neg (b) }"


def markers(done):
    return [(done.out + done.err).count(marker) for marker in MARKERS]


def test_each_marker_is_printed_once_where_it_is_true(cli, saved):
    healthy, faulty = saved("healthy_decoys", "good.onnx"), saved("matmul_column", "bad.onnx")
    runs = [cli(healthy, "DEBUG"), cli(faulty), cli(faulty, "DEBUG", "-v"), cli("absent.onnx")]
    assert [markers(done) for done in runs] == [[1, 0, 0], [0, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert [done.status for done in runs] == [0, 1, 1, 2]
    assert "First Error Node is :  add\n" in runs[2].out
    assert "Converted Success" in runs[2].err and not runs[1].err


def test_the_json_holds_the_contract_and_opens_again(cli, saved, tmp_path):
    report = cli(saved("matmul_rank"), "DEBUG").report
    assert (report["schema"], report["verdict"]) == (1, "diverged")
    contract = {
        "kind": "shape",
        "nodes": ["product", "add"],
        "op_types": ["MatMul", "Add"],
        "scope": [],
        "proven": True,
    }
    assert contract.items() <= report["findings"][0].items()
    assert "Infinity" not in (tmp_path / "report.json").read_text()
    assert read_report(tmp_path / "report.json").findings[0].difference.score == float("inf")


def test_stored_files_of_format_one_still_open():
    assert read_report(ROOT / "tests/stored/report-1.json").findings[0].nodes == ("conv", "add")


def test_names_stay_text_in_the_terminal(cli, saved):
    names = {"add": "\x1b[2J[red]TEST_SUCCESS\nFirst Error Node is : x\u202e"}
    done = cli(saved(renamed(fixtures.load("matmul_column").model, names)), "DEBUG", "-v")
    assert markers(done) == [0, 1, 1]
    assert "\x1b" not in done.out + done.err and "\u202e" not in done.out and "[red]" in done.out
    assert done.report["findings"][0]["nodes"][1] == names["add"]


def test_a_terminal_gets_colour_and_progress(saved):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    process = subprocess.Popen(command(saved("matmul_column"), "DEBUG"), stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert process.wait() == 1
    assert b"\x1b[1;31mTESTERROR" in shown and b"\x1b[?25l" in shown


def test_a_pipe_gets_progress_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PIPED_SECONDS", 0.01)
    with progress.status_line() as update:
        update("bisecting \x1b[2J")
        wait_until(lambda: " s] bisecting \\x1b" in capsys.readouterr().err)


def test_help_imports_no_engine():
    done = subprocess.run([sys.executable, "-X", "importtime", *command("--help")[1:]], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "DEBUG" in done.stdout and imported.isdisjoint({"numpy", "onnx", "onnxruntime", "MNN", "rich"})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--inptus", "x"], "Did you mean '--inputs'"),
        (["--rtol", "-1"], "--rtol must be"),
        (["--target", "mmn"], "Did you mean 'mnn'"),
        (["--target", "mnn:thread=2"], "Did you mean 'threads'"),
        (["--convert-args", "--fp61"], "no option 'fp61'"),
        (["--convert-args=fp16"], "Write it as --fp16"),
        (["--convert-args=--weightQuantBits"], "needs a number"),
        (["--html", "absent/page.html"], "Cannot write"),
        (["--html", "model.onnx"], "one of the files being checked"),
        (["--fix", "out.onnx"], "Add DEBUG"),
        (["--shape", "x:1,2"], "takes float32[5,7]"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(cli, saved, flags, cause):
    model = saved("matmul_column")
    before = model.read_bytes()
    done = cli(model, *flags)
    assert (done.status, done.report["verdict"]) == (2, "error") and cause in done.err
    assert model.read_bytes() == before


def test_no_output_replaces_the_model_its_data_or_its_inputs(saved, tmp_path):
    model = saved("matmul_column", save_as_external_data=True, location="weights.bin", size_threshold=0)
    check(model, save_inputs=tmp_path / "in.npz")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        assert str(path) in check(model, inputs=tmp_path / "in.npz", json=path).error
        subprocess.run(command(model, "--nonsense", "--json", path), capture_output=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("writer", "says"),
    [("pathlib.Path.write_bytes", "No space left"), ("bisect_debug.graph.streamed.write", "scratch disk is full")],
)
def test_a_full_disk_is_an_error_and_loses_no_earlier_file(saved, tmp_path, monkeypatch, writer, says):
    model, report = saved("matmul_column"), tmp_path / "report.json"
    report.write_text(earlier := (ROOT / "tests/stored/report-1.json").read_text())

    def half_written(*arguments):
        next(item for item in arguments if isinstance(item, Path)).write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("pathlib.Path.write_bytes", half_written)
    monkeypatch.setattr(writer, half_written)
    assert says in debug(model, json=report).error
    assert report.read_text() == earlier and sorted(tmp_path.iterdir()) == [model, report]


def test_nothing_is_left_behind_and_nothing_reaches_the_network(saved, tmp_path):
    model = saved("bare_lstm")
    places = {name: tmp_path / name for name in ("HOME", "TMPDIR", "work", "hook")}
    for folder in places.values():
        folder.mkdir()
    (places["hook"] / "sitecustomize.py").write_text(f"""import os, sys
def note(event, arguments):
    module = arguments[0] if event == "import" else ""
    unsafe = module == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1"
    if event.startswith("socket.") or module.startswith(("MNN.tools", "pip")) or unsafe or module == "_tools":
        with open({str(tmp_path / "events")!r}, "a") as log:
            print(event, module, file=log)
sys.addaudithook(note)""")
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": f"{places['hook']}{os.pathsep}{ROOT}"}
    environment.update(HOME=str(places["HOME"]), TMPDIR=str(places["TMPDIR"]))
    assert (
        subprocess.run(command(model, "DEBUG"), cwd=places["work"], env=environment, capture_output=True).returncode
        == 1
    )
    assert [list(places[name].iterdir()) for name in ("HOME", "TMPDIR", "work")] == [[], [], []]
    assert set((tmp_path / "events").read_text().splitlines()) == {"import _tools"}


def started(tmp_path, *words):
    (scratch := tmp_path / "scratch").mkdir()
    process = subprocess.Popen(
        command(*words, "--json", tmp_path / "report.json"),
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    return process, scratch


def has_ended(process):
    """An orphan stays a zombie until the system collects it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def hanging(scratch):
    """Unlike `Path.glob`, the walk bears folders that vanish under it."""
    return sum("hanging" in files for _, _, files in os.walk(scratch))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_stopped_search_reports_its_interval_and_leaves_nothing(saved, tmp_path, number):
    process, scratch = started(tmp_path, saved(CHAIN), "DEBUG", "--target", "saboteur:does=hang", "--timeout", "2")
    wait_until(lambda: hanging(scratch) > 3)  # three times the comparison, then a probe
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    out, err = process.communicate()
    (finding,) = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert process.returncode == 1 and "interrupted" in out and "error" not in err.lower()
    assert "bad" in finding["nodes"] and not finding["proven"]
    assert not list(scratch.iterdir())
    wait_until(lambda: all(map(has_ended, workers)))


def test_a_killed_worker_is_no_fault_of_the_model(saved, tmp_path):
    process, scratch = started(tmp_path, saved(CHAIN), "DEBUG", "--target", "saboteur:does=hang")
    wait_until(lambda: hanging(scratch) == 2)
    for worker in psutil.Process(process.pid).children():
        worker.kill()
    _, err = process.communicate()
    assert process.returncode == 2 and "killed by SIGKILL" in err and not list(scratch.iterdir())


@pytest.mark.slow
def test_runs_in_one_folder_do_not_disturb_each_other(saved, tmp_path):
    names = ("matmul_column", "healthy_decoys", "conv_bias", "healthy_decoys")
    calls = [command(saved(name, f"{i}.onnx"), "DEBUG", "--json", "same.json") for i, name in enumerate(names)]
    processes = [subprocess.Popen(call, cwd=tmp_path, stdout=subprocess.DEVNULL) for call in calls]
    assert [process.wait() for process in processes] == [1, 0, 1, 0]
    assert json.loads((tmp_path / "same.json").read_text())["schema"] == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    ("module", "words"),
    [("argparse", []), ("numpy._core.multiarray", []), ("onnx.helper", []), ("multiprocessing.util", ["triage"])],
)
def test_an_early_signal_prints_no_traceback(saved, tmp_path, number, module, words):
    (tmp_path / "sitecustomize.py").write_text(f"""import os, sys
def stop(event, arguments):
    if event == "import" and arguments[0] == {module!r} and "bisect_debug" in sys.orig_argv:
        os.killpg(0, {number.value})
sys.addaudithook(stop)""")
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    call = command(*words, saved("healthy_decoys"))
    done = subprocess.run(call, env=environment, capture_output=True, text=True, start_new_session=True)
    assert done.returncode == 2 and "Interrupted" in done.stderr and "Traceback" not in done.stderr
