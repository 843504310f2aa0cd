"""An output flag replaces only an empty file or one of the kind that it writes."""

import json
import subprocess
import zipfile

import pytest

from bisect_debug import check, debug

from .conftest import ROOT, command

pytestmark = pytest.mark.usefixtures("lasting_workers")

FLAGS = ["json", "html", "csv", "save_inputs", "save_tensors", "fix"]
TRIAGE_FLAGS = ["--json", "--html", "--junit", "--markdown"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run(folder, *words):
    return subprocess.run(command(*words), cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("flag", ["--json", "--html", "--csv", "--save-inputs", "--fix"])
def test_a_flag_that_takes_the_model_for_its_file_leaves_it(saved, tmp_path, flag):
    saved("matmul_column")
    before = contents(tmp_path)
    assert run(tmp_path, flag, "model.onnx", "DEBUG").returncode == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize("flag", [*TRIAGE_FLAGS, "--resume", "--baseline"])
def test_a_triage_flag_that_takes_the_first_model_leaves_it(saved, tmp_path, flag):
    models = [saved("healthy_decoys", f"zoo/{number}.onnx") for number in range(2)]
    before = contents(tmp_path)
    done = run(tmp_path, "triage", flag, *models, *["--update-baseline"] * (flag == "--baseline"))
    assert done.returncode == 2 and "0.onnx" in done.stderr and "[1/1]" not in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("flag", FLAGS)
def test_other_files_are_refused_before_the_run_and_left_after_an_error(saved, tmp_path, flag):
    model = saved("matmul_column")
    (tmp_path / "notes.csv").write_text("position,name\n1,mine\n")
    (tmp_path / "index.html").write_text("<!doctype html><title>mine</title>")
    (tmp_path / "base.json").write_bytes((ROOT / "tests/stored/baseline-1.json").read_bytes())
    with zipfile.ZipFile(tmp_path / "checkpoint.npz", "w") as archive:
        archive.writestr("data.pkl", "weights")
    before = contents(tmp_path)
    for path in before.keys() - {model}:
        assert "left as it is" in debug(model, **{flag: path}).error
        assert debug("absent.onnx", **{flag: path}).verdict == "error"
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_second_run_replaces_the_files_of_the_first_and_empty_ones(saved, tmp_path):
    model, paths = saved("matmul_column"), {flag: tmp_path / flag for flag in FLAGS}
    for path in paths.values():
        path.touch()
    for _ in range(2):
        assert debug(model, **paths).repair.written
    assert all(path.stat().st_size for path in paths.values())
    words = [word for flag in TRIAGE_FLAGS for word in (flag, f"triage{flag}")]
    assert [run(tmp_path, "triage", path, *words).returncode for path in (model, "absent", model)] == [1, 2, 1]
    assert json.loads((tmp_path / "triage--json").read_text())["verdict"] == "diverged"


def test_a_report_of_the_first_release_is_replaced(saved, tmp_path):
    (report := tmp_path / "report.json").write_bytes((ROOT / "tests/stored/report-1.json").read_bytes())
    assert check(saved("healthy_decoys"), json=report).verdict == json.loads(report.read_text())["verdict"] == "match"


def test_a_repair_replaces_only_the_data_of_the_model_that_it_replaces(saved, tmp_path):
    model = saved("matmul_column", save_as_external_data=True, location="w.bin", size_threshold=0)
    (data := tmp_path / "fixed.onnx.data").write_text("another model's weights")
    assert "does not belong" in debug(model, fix=tmp_path / "fixed.onnx").error
    assert data.read_text() == "another model's weights"
    data.unlink()
    assert all(debug(model, fix=tmp_path / "fixed.onnx").repair.written for _ in range(2))
