"""Holding one model against another."""

import pytest

import fixtures
from bisect_debug import check, debug

from .test_mnn import LAYERS, edited

pytestmark = pytest.mark.usefixtures("lasting_workers")

TWO = "g (float[4] x) => (float[4] scores, float[4] boxes) { [a] scores = Sin (x)  [b] boxes = Cos (x) }"


def test_against_names_the_nodes_in_both_models(saved):
    before = saved(
        LAYERS.replace("[two] c = Conv (b, w_b)", "[two] t = Conv (b, w_b)  [copy] c = Identity (t)"), "before.onnx"
    )
    assert check(fixtures.parse(LAYERS), against=before, target="ort").verdict == "match"
    (finding,) = debug(edited(fixtures.parse(LAYERS)), against=before, target="ort").findings
    assert (finding.nodes, finding.reference_nodes) == (("two",), ("two", "copy"))


def test_a_lost_output_is_a_finding(saved):
    less = fixtures.parse("g (float[4] x) => (float[4] scores) { scores = Sin (x) }")
    assert check(less, against=saved(TWO), target="ort").verdict == "diverged"
    (finding,) = debug(less, against=saved(TWO), target="ort").findings
    assert (finding.kind, finding.difference.name, finding.reference_nodes) == ("missing", "boxes", ("b",))


def test_a_node_that_an_optimiser_dropped_is_a_finding(saved):
    (finding,) = debug(fixtures.parse(LAYERS.replace("b = Sin (a)", "")), against=saved(LAYERS), target="ort").findings
    assert (finding.kind, finding.nodes, finding.reference_nodes) == ("missing", ("two",), ("Sin -> b",))


def test_each_model_gets_its_inputs_in_its_own_types(saved):
    half = fixtures.parse(TWO.replace("float", "float16"))
    assert check(half, against=saved(TWO), target="ort").verdict == "match"
    assert check(fixtures.parse(TWO), against=saved(half, "half.onnx"), target="ort").verdict == "match"
