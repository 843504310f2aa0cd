"""Engines elsewhere: behind a real sshd on loopback, on a stand-in for a phone, and as tensors that were saved."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fixtures
from bisect_debug import check, debug

from .conftest import ROOT, blamed
from .test_command_line import CHAIN, wait_until


@pytest.fixture
def path(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]]))
    return folder


@pytest.fixture
def phone(tmp_path, path, monkeypatch):
    (device := tmp_path / "device/MNN").mkdir(parents=True)
    shutil.copy(ROOT / "tests/plugins/adb", path)
    shutil.copy(ROOT / "tests/plugins/ModuleBasic.out", device)
    monkeypatch.setenv("DEVICE", str(device.parent))
    return device.parent


@pytest.mark.real
def test_a_fault_on_a_phone_is_found_and_reproduced_and_nothing_stays_there(phone, tmp_path):
    report = debug(fixtures.load("prelu_last_axis").model, target="mnn:adb=phone", repro=tmp_path / "out")
    assert blamed(report) == fixtures.load("prelu_last_axis").faults and report.reproducers[0].verified, report
    assert [item.name for item in phone.iterdir()] == ["MNN"]


@pytest.mark.slow
def test_a_lost_phone_or_a_missing_program_or_back_end_is_an_error(phone):
    model = fixtures.parse(CHAIN)
    assert "cannot be reached" in check(model, target="mnn:adb=other").error
    assert "no /opt/ModuleBasic.out" in check(model, target="mnn:adb=phone,tools=/opt").error
    assert "no opencl back end" in check(model, target="mnn:adb=phone,device=opencl").error
    (phone / "unplug").touch()
    assert "cannot be reached" in debug(model, target="mnn:adb=phone").error


@pytest.fixture
def board(tmp_path, path):
    """The name of a host, and its temporary folder."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (scratch := tmp_path / "board").mkdir()
    settings = [f"Port {port}", "ListenAddress 127.0.0.1", f"HostKey {tmp_path}/host", "StrictModes no", "PidFile none"]
    settings += [f"AuthorizedKeysFile {tmp_path}/user.pub", f"SetEnv TMPDIR={scratch}", "PasswordAuthentication no"]
    (tmp_path / "sshd").write_text("\n".join(settings))
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "ssh").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {tmp_path}/user\nUserKnownHostsFile {tmp_path}/known"
    )
    (path / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/ssh "$@"\n')
    (path / "ssh").chmod(0o755)
    server = subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", tmp_path / "sshd"])
    wait_until(lambda: not subprocess.run(["ssh", "board", "true"], capture_output=True).returncode)
    yield server, scratch
    server.terminate()
    server.wait()


@pytest.mark.real
def test_any_engine_runs_over_ssh_and_leaves_nothing_there(board, saved, tmp_path):
    (server, scratch), there = board, f"ssh=board,python={sys.executable}"
    external = saved("conv_bias", save_as_external_data=True, location="w.bin", size_threshold=0)
    report = debug(external, target=f"mnn:{there}", repro=tmp_path / "out", fix=tmp_path / "fixed.onnx")
    assert blamed(report) == [{"conv", "add"}] and report.reproducers[0].verified and report.repair.written, report
    (crash,) = debug(fixtures.load("pool_without_strides").model, target=f"mnn:{there}").findings
    assert (crash.nodes, crash.failure.signal) == (("pool",), "SIGFPE")
    assert check(external, target=f"ort:{there}").verdict == "match"
    hang = debug(fixtures.parse(CHAIN), target=f"saboteur:does=hang,{there}", timeout=1)
    assert blamed(hang) == [{"bad"}]
    wait_until(lambda: not list(scratch.iterdir()))
    assert "has no /absent/python" in check(external, target="mnn:ssh=board,python=/absent/python").error
    server.terminate()
    server.wait()
    assert "cannot be reached" in check(external, target=f"mnn:{there}").error


def test_a_host_that_reads_as_a_flag_is_refused():
    assert "is not valid" in check(fixtures.parse(CHAIN), target="mnn:ssh=-V").error


NET = """g (float[1,2,3,4] x) => (float[1,2,3,4] y) {
    [a] "/net/a" = Sin (x)  [b] b = Atan ("/net/a")  [c] c = Neg (b)  [d] y = Add (c, x) }"""
X = np.random.default_rng(0).standard_normal((1, 2, 3, 4)).astype(np.float32)


def dump(folder, factor=1.0, write=lambda path, value: np.save(path, value)):
    folder.mkdir(exist_ok=True)
    b = np.arctan(np.sin(X)) * np.float32(factor)
    for name, value in {"x": X, "_net_a": np.sin(X), "b": b, "y": X - b}.items():
        write(folder / name, value)
    return f"saved:dir={folder}"


@pytest.mark.parametrize(
    ("write", "option"),
    [
        (np.save, ""),
        (lambda path, value: np.save(path, value.transpose(0, 2, 3, 1)), ""),
        (lambda path, value: value.transpose(0, 2, 3, 1).tofile(f"{path}.raw"), ",layout=nhwc"),
        (lambda path, value: value.astype("f2").tofile(f"{path}.bin"), ",precision=float16"),
        (lambda path, value: np.savetxt(f"{path}.txt", value.ravel(), newline="\r\n", encoding="utf-8-sig"), ""),
    ],
    ids=["npy", "npy, channels last", "raw, channels last", "raw float16", "text"],
)
def test_saved_tensors_show_which_node_adds_the_error_and_prove_nothing(tmp_path, write, option):
    model = fixtures.parse(NET)
    assert debug(model, inputs={"x": X}, target=dump(tmp_path / "good", 1, write) + option).verdict == "match"
    report = debug(model, inputs={"x": X}, target=dump(tmp_path / "bad", 2, write) + option)
    assert blamed(report) == [{"b"}] and not report.findings[0].proven and report.complete is None


def test_saved_tensors_of_other_inputs_or_without_the_output_are_refused(tmp_path):
    model, target = fixtures.parse(NET), dump(tmp_path)
    assert "with --inputs" in check(model, target=target).error
    assert "not the one that was given" in check(model, target=target, inputs={"x": -X}).error
    (tmp_path / "y.npy").unlink()
    assert "Save it as y.npy" in check(model, target=target, inputs={"x": X}).error
