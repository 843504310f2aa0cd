"""MNN's own traps: its converter's arguments, its files, its threads and its native tool."""

import contextlib
import json
import os
import subprocess

import numpy as np
import psutil
import pytest

import fixtures
from bisect_debug import check, debug
from bisect_debug.engines import registry
from bisect_debug.engines.mnn.wheel import Mnn
from bisect_debug.engines.workers.limits import routine
from bisect_debug.engines.workers.workspace import Workspace

from .conftest import blamed


def converted(native, model, *flags):
    program = model.with_suffix(".mnn")
    subprocess.run(
        [native, "-f", "ONNX", "--modelFile", model, "--MNNModel", program, *flags],
        cwd=model.parent,
        capture_output=True,
    )
    return f"mnn:model={program}"


LAYERS = """g (float[1,4,6,6] x, float[4,4,1,1] w_a, float[4,4,1,1] w_b) => (float[1,4,6,6] y) {
    [one] a = Conv (x, w_a)  b = Sin (a)  [two] c = Conv (b, w_b)  y = Sin (c) }"""
WIDE = LAYERS.replace("4,4,1,1", "64,64,1,1").replace("1,4,6,6", "1,64,6,6").replace("y = Sin", "y = Neg")


def edited(model):
    model.graph.initializer[1].raw_data = model.graph.initializer[0].raw_data
    return model


def test_a_converted_file_is_checked_against_its_source(saved, native):
    source = saved(LAYERS)
    assert check(source, target=converted(native, source)).verdict == "match"
    stale = converted(native, saved(edited(fixtures.parse(LAYERS)), "stale.onnx"))
    report = debug(source, target=stale)
    assert blamed(report) == [{"two"}] and report.findings[0].proven


def test_a_converted_file_without_its_weights_is_refused(saved, native, tmp_path):
    source = saved(LAYERS)
    target = converted(native, source, "--saveExternalData")
    assert check(source, target=target).verdict == "match"
    (tmp_path / "model.mnn.weight").unlink()
    assert "missing or short" in check(source, target=target).error


@pytest.mark.slow
def test_a_converter_in_the_working_folder_is_used_and_its_crashes_located(cli, saved, native):
    done = cli(saved("pool_without_strides"), "DEBUG")
    assert str(native) in done.report["target"]
    assert (done.report["findings"][0]["nodes"], done.report["failure"]["signal"]) == (["pool"], "SIGFPE")
    assert cli(saved("matmul_rank"), "DEBUG").report["findings"][0]["kind"] == "shape"


def test_a_weight_file_that_lacks_its_end_is_refused(saved, native, tmp_path):
    source = saved(WIDE)
    for flags in ([], ["--weightQuantBits", "8"]):
        target = converted(native, source, "--saveExternalData", *flags)
        assert check(source, target=target, rtol=0.05).verdict == "match"
        weights = tmp_path / "model.mnn.weight"
        weights.write_bytes(weights.read_bytes()[:-256])
        assert "missing or short" in check(source, target=target).error


def test_a_native_converter_runs_external_weights(saved, native):
    report = debug(saved(WIDE), target=f"mnn:converter={native}", convert_args="--saveExternalData")
    assert report.verdict == "match", report


def test_a_dangling_converter_is_not_taken_for_the_wheel(cli, saved, tmp_path):
    (tmp_path / "MNNConvert").symlink_to(tmp_path / "build/MNNConvert")
    done = cli(saved(LAYERS))
    assert done.status == 2 and "is a link to" in done.err


@pytest.mark.parametrize("threads", [1, 2])
def test_it_runs_as_many_threads_as_it_is_told(saved, threads):
    with contextlib.closing(Workspace()) as workspace:
        worker = workspace.workers(registry.parse(f"mnn:threads={threads}", "target"), under_test=True).main
        program = worker.convert(saved(WIDE), routine)
        worker.run(program, {"x": np.ones((1, 64, 6, 6), np.float32)}, ["y"], routine, keep=True)
        family = psutil.Process().children(recursive=True)
        running = [
            item for item in family if item.status() != psutil.STATUS_ZOMBIE and "launch.py" in item.cmdline()[-1]
        ]
        assert max(item.num_threads() for item in running) == min(threads, len(os.sched_getaffinity(0)))


def plan(name):
    layer = {"opName": name, "weight": [{"name": "", "bits": 4, "asymmetric": True, "blockSize": 0}]}
    return json.dumps({"version": "3.0.0", "algo": [{"type": "QUANTIZE", "quantParams": {"layer": [layer]}}]})


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("plan.json", None, "There is no file"),
        ("plan.json", plan("a")[:-9], "cannot use"),
        ("plan.json", plan("a").replace("version", "versoin"), 'no "version"'),
        ("plan.json", plan("aa"), "names the layer 'aa'"),
        ("plan.bin", plan("a"), "cannot use"),
    ],
    ids=["missing", "cut short", "no version", "unknown layer", "JSON under another name"],
)
def test_a_compression_file_that_mnn_would_ignore_is_refused(tmp_path, file, content, cause):
    if content:
        (tmp_path / file).write_text(content)
    report = check(fixtures.parse(WIDE), convert_args=f"--compressionParamsFile {tmp_path / file}")
    assert cause in report.error and (tmp_path / file).exists() == bool(content), report


def test_a_compression_file_takes_effect_and_its_loss_is_no_bug(tmp_path):
    (tmp_path / "plan.json").write_text(plan("a"))
    report = debug(fixtures.parse(WIDE), convert_args=f"--compressionParamsFile {tmp_path / 'plan.json'}")
    assert [(item.kind, item.nodes) for item in report.findings] == [("precision", ("one",))]


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ("--fp16 --weightQuantBits 8", "cancels all weight quantisation"),
        ("--weightQuantBits 8 --weightQuantAsymmetric", "turns asymmetric quantisation off"),
        ("--weightQuantBits 1", "takes --weightQuantBits 1 for 2"),
        ("--fp16=0", "turns --fp16 on"),
        ("--hqq", "does nothing without"),
    ],
)
def test_arguments_that_do_not_do_what_they_suggest_get_a_note(arguments, note):
    assert any(note in text for text in check(fixtures.parse(LAYERS), convert_args=arguments).notes)


def test_ops_that_a_gpu_leaves_to_the_cpu_are_noted():
    """On what such a build prints, since the wheel has no GPU back end."""
    engine = Mnn({"device": "opencl"}, lambda: "Don't support type TopKV2 memObject:1, top\n")
    engine.check_device()
    assert "Most builds do not say which" in engine.notes[0]
    assert engine.notes[1:] == ["MNN ran TopKV2 on the CPU, not on opencl."]
