"""Each main job once, on faults that every MNN since 3.0 has. `make test-oldest` runs these on the lowest versions."""

import pytest


@pytest.mark.parametrize("target", ["mnn", "ort", "onnx"])
def test_a_healthy_model_matches(cli, saved, target):
    assert cli(saved("healthy_decoys"), "DEBUG", "--target", target).status == 0


def test_a_fault_is_found_shown_reproduced_and_repaired(cli, saved):
    report = cli(saved("conv_bias"), "DEBUG", "--fix", "fixed.onnx", "--repro", "out", "--html", "page.html").report
    assert [(item["nodes"], item["proven"]) for item in report["findings"]] == [(["conv", "add"], True)]
    assert report["repair"]["written"] and report["reproducers"][0]["verified"] and report["layers"]


def test_a_zoo_is_triaged_against_its_baseline(cli, saved):
    saved("conv_bias", "zoo/a.onnx"), saved("healthy_decoys", "zoo/b.onnx")
    assert cli("triage", "zoo", "--baseline", "base.json", "--update-baseline").status == 0
    models = cli("triage", "zoo", "--baseline", "base.json").report["models"]
    assert [model["status"] for model in models] == ["known", "match"]
