"""The tool's own failures, and the machine's, are never blamed on a model."""

import contextlib
import io
import pickle
import resource
import signal
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fixtures
from bisect_debug import CannotCheck, CannotExchange, check, debug
from bisect_debug.engines import registry
from bisect_debug.engines.workers import limits, resources, wire
from bisect_debug.engines.workers.workspace import Workspace
from bisect_debug.experiment.reference import Reference

from .conftest import ROOT, blamed
from .test_command_line import CHAIN, has_ended, started, wait_until
from .test_mnn import WIDE

KINDS = st.sampled_from(["<f4", ">f8", "<f2", "i8", "u1", "bool", "c8", ml_dtypes.bfloat16])


def through_the_wire(content, before=b""):
    stream = io.BytesIO()
    stream.write(before)
    wire.write(stream, wire.encode(7, content))
    stream.seek(0)
    message = wire.read(stream)
    assert message.number == 7 and not stream.read()
    return message.content()


@given(KINDS, arrays.array_shapes(min_dims=0, min_side=0), st.text() | st.sampled_from(["map", "array", "bytes"]))
def test_any_array_under_any_name_crosses_the_wire(kind, shape, name):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(kind).T
    (back,) = through_the_wire({name: [array]}, b"Welcome to the board\nlast login: today")[name]
    assert back.shape == array.shape and back.dtype.name == array.dtype.name and (back == array).all()


def test_nothing_on_the_wire_is_a_pickle():
    with pytest.raises(CannotExchange):
        wire.encode(1, np.array([object()]))
    with pytest.raises(EOFError):
        wire.read(io.BytesIO(pickle.dumps(["done", 1])))
    assert not [path for path in (ROOT / "bisect_debug/engines").rglob("*.py") if "import pickle" in path.read_text()]


def test_half_a_message_is_no_message():
    whole = b"".join(wire.encode(1, np.ones(8)))
    for length in (5, len(whole) - 70, len(whole) - 1):
        with pytest.raises(EOFError):
            wire.read(io.BytesIO(whole[:length]))


@pytest.mark.parametrize("engine", ["mnn", "ort"])
def test_after_a_death_between_two_calls_each_reply_is_to_its_own_request(saved, engine):
    with contextlib.closing(Workspace()) as workspace:
        worker = workspace.workers(registry.parse(engine, "target"), under_test=True).main
        program = worker.convert(saved("g (float[1] x) => (float[1] y) { y = Neg (x) }"), limits.routine)

        def negated(number):
            return worker.run(program, {"x": np.full(1, number, np.float32)}, ["y"], limits.routine)["y"].item()

        assert negated(1) == -1
        (supervisor,) = (item for item in psutil.Process().children() if "launch.py" in "".join(item.cmdline()))
        (child,) = supervisor.children()
        wait_until(lambda: child.status() == psutil.STATUS_SLEEPING)
        child.send_signal(signal.SIGSEGV)
        wait_until(lambda: has_ended(child))
        assert [negated(2), negated(3)] == [-2, -3]


@pytest.mark.parametrize("does", ["raise", "die", "0"])
def test_an_engine_that_fails_on_everything_says_nothing_about_a_model(does):
    report = debug(fixtures.parse(CHAIN), target=f"saboteur:op=*,does={does}")
    assert report.verdict == "error" and "trivial model" in report.error and not report.findings


def test_a_limit_on_file_sizes_is_no_crash(cli, saved):
    done = cli(saved(WIDE), "DEBUG", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)))
    assert done.status == 2 and "ulimit -f" in done.err


@pytest.mark.slow
def test_a_paused_job_is_no_hang(saved, tmp_path):
    (flag := tmp_path / "flag").touch()
    process, scratch = started(tmp_path, saved(CHAIN), "--target", f"saboteur:does=doze,flag={flag}", "--timeout", "3")
    wait_until(lambda: list(scratch.glob("*/*/dozing")))
    family = [leader := psutil.Process(process.pid), *leader.children(recursive=True)]
    for member in family:
        member.suspend()
    time.sleep(3.5)
    leader.resume()  # the watch wakes first, and finds that its time has passed
    time.sleep(0.3)
    flag.unlink()
    for member in family:
        member.resume()
    assert "TEST_SUCCESS" in process.communicate()[0]


def test_a_hang_that_does_not_repeat_is_no_finding(tmp_path):
    (flag := tmp_path / "flag").touch()
    report = debug(fixtures.parse(CHAIN), target=f"saboteur:does=stall,flag={flag}", timeout=1)
    assert report.verdict == "error" and "no answer in time" in report.error


@pytest.mark.slow
def test_an_engine_that_runs_away_with_memory_is_stopped_and_located(monkeypatch):
    monkeypatch.setattr(limits, "BASE_BYTES", 300 << 20)
    report = debug(fixtures.parse(CHAIN), target="saboteur:does=eat", memory_mb=1)
    assert blamed(report) == [{"bad"}] and report.findings[0].kind == "timeout"
    assert "GiB of memory" in report.findings[0].failure.message


def test_what_an_interpreter_prints_as_it_starts_is_passed_over(tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\necho Welcome\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    assert check(fixtures.parse(CHAIN), target=f"ort:python={python}").verdict == "match"


def test_the_codes_that_windows_ends_a_process_with_are_crashes():
    codes = [0xC0000005, 0xC0000005 - 2**32, 0xC0000094, 1]
    names = [resources.cause_of_death(code, "win32") for code in codes]
    assert names == ["SIGSEGV", "SIGSEGV", "SIGFPE", "exit status 0x1"]


SLOW_IMPORTS = """
import sys, time, traceback
from bisect_debug.cli import main
from bisect_debug.engines.workers import watch

def hear(event, details):
    if event == "import":
        time.sleep({"psutil._common": 1.5, "onnx": 0.1}.get(details[0], 0))
    stacks = map(traceback.extract_stack, sys._current_frames().values()) if event == "os.fork" else ()
    if any("importlib" in frame.filename for stack in stacks for frame in stack):
        print("forked in the middle of an import")

watch.TICK, watch.BRIEF = 0.001, 0
sys.addaudithook(hear)
main.run()
"""


def test_no_worker_is_forked_while_a_thread_imports(saved):
    call = [sys.executable, "-c", SLOW_IMPORTS, saved("matmul_column"), "DEBUG"]
    done = subprocess.run(call, capture_output=True, text=True)
    assert done.returncode == 1 and "forked in the middle" not in done.stdout


def test_a_finding_stands_if_the_second_opinion_cannot_be_had(saved, monkeypatch):
    def refuse(*_):
        raise CannotCheck("The engine onnx did not start")

    monkeypatch.setattr(Reference, "second_opinion", refuse)
    (finding,) = debug(saved("matmul_column")).findings
    assert finding.proven and "did not start" in finding.opinion.text
