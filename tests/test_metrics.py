"""Passing by the task: the metrics themselves, and their place in a verdict, the API and a baseline."""

import json

import numpy as np
import pytest

import fixtures
from bisect_debug import CannotCheck, Options, check, triage_models
from bisect_debug.metrics import detections, scores, spec

pytestmark = pytest.mark.usefixtures("lasting_workers")

CLASSIFIER = """g (float[n,32] x, float[32,32] w_a) => (float[n,32] y, float[n,32] z) {
    y = MatMul (x, w_a)  z = Neg (x) }"""
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("top1:0.99", ("top1", 0.99, "")),
        (" Top-1 = 99% ", ("top1", 0.99, "")),
        ("cosine:0,999", ("cosine", 0.999, "")),
        ("out:0=cosine:.9", ("cosine", 0.9, "out:0")),
        ("boxes+scores=detections:1", ("detections", 1, "boxes+scores")),
        ("numpy:allclose:1", ("allclose", 1, "")),
    ],
)
def test_a_metric_is_read_as_people_type_it(text, meant):
    assert [(item.kind, item.least, item.outputs) for item in spec.parse(text)] == [meant]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("top1", "not valid"), ("cosine:99", "between 0 and 1"), ("cosin:0.9", "'cosine'"), ("no.py:f:1", "no.py")],
)
def test_a_metric_that_cannot_be_meant_is_refused(text, cause):
    with pytest.raises(CannotCheck, match=cause):
        spec.parse(text)


def test_top1_counts_rows_and_pixels_and_forgives_only_a_true_tie():
    right = np.array([[1, 2, 2], [3, 0, 0], [0, 5, 1], [9, 0, 0]], "f")
    other = np.array([[0, 1, 2], [0, 1, 0], [0, 9, 0], [np.nan, 0, 0]], "f")
    assert scores.top1(right, other) == (0.5, 4)
    assert scores.top1(right.T[None, :, None], other.T[None, :, None]) == (0.5, 4)
    assert scores.top1(np.ones((1, 1, 8, 8), "f"), np.ones((1, 1, 8, 8), "f")) is None


def test_one_bad_token_decides_a_cosine_and_a_mask_hides_nothing():
    right = RNG.standard_normal((2, 50, 32)).astype("f")
    other = right.copy()
    other[1, 7] *= -1
    assert scores.cosine(right, other) == (pytest.approx(-1), 100)
    right[..., :4] = other[..., :4] = -1e9
    assert scores.cosine(right, other)[0] < 0
    assert scores.cosine(right, np.where(right < -1e8, 0, right))[0] == 0


def test_a_blank_map_has_no_cosine():
    assert scores.cosine(np.zeros((1, 1, 9, 9), "f"), np.full((1, 1, 9, 9), 1e-8, "f")) == (1, 0)
    assert scores.cosine(np.zeros((1, 1, 9, 9), "f"), np.full((1, 1, 9, 9), 0.1, "f")) == (0, 1)


def layouts(boxes, chances):
    """The same detections, as each kind of model gives them."""
    centred = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    best, labels = chances.max(1, keepdims=True), chances.argmax(1)
    chart = np.zeros((1, 1, 500, 500), "f")
    for (left, top, right, bottom), score in zip(boxes.round().astype(int), best, strict=True):
        chart[..., top:bottom, left:right] = score
    return {
        "columns": [np.hstack([centred, chances]).T[None]],
        "objectness": [np.hstack([centred, best, chances / best])[None]],
        "rows": [np.hstack([boxes, best, labels[:, None]])],
        "apart": [labels, best[:, 0], boxes],
        "classes apart": [boxes[None], chances[None]],
        "map": [chart],
    }


@pytest.mark.parametrize("layout", ["columns", "objectness", "rows", "apart", "classes apart", "map"])
def test_boxes_that_move_under_a_pixel_match_and_lost_ones_do_not(layout):
    corners = 20 + 45 * np.arange(10.0)[:, None] + [0, 0, 30, 30]
    chances = np.where(np.arange(3) == np.arange(10)[:, None] % 3, 0.8, 0.01)
    right = layouts(corners, chances)[layout]
    assert detections.matched(right, layouts(corners + 0.6, chances * 0.97)[layout]) == (1, 20)
    assert detections.matched(right, layouts(corners, chances / 9)[layout]) == (0, 10)
    assert detections.matched(right, layouts(corners + 9, chances)[layout])[0] == 0


def test_a_metric_is_taken_over_all_samples_and_other_outputs_keep_the_rule():
    model, samples = fixtures.parse(CLASSIFIER), [{"x": RNG.standard_normal((1, 32))} for _ in range(60)]
    lossy = {"inputs": samples, "convert_args": "--weightQuantBits 4"}
    plain = check(model, **lossy)
    share = next(item for item in plain.metrics if item.metric == "top1")
    assert plain.verdict == "diverged" and share.count == 60 and 0.5 < share.value < 1 and share.least is None
    assert check(model, metric=f"y=top1:{share.value - 0.001}", **lossy).verdict == "match"
    assert check(model, metric={"y": f"top1:{share.value + 0.001}"}, **lossy).verdict == "diverged"
    assert check(model, metric="z=top1:0.5", **lossy).verdict == "diverged"


def test_a_function_of_ones_own_is_the_rule(cli, saved, tmp_path):
    (tmp_path / "mine.py").write_text("def signs(a, b):\n    return ((a > 0) == (b > 0)).mean()\n")
    call = saved(CLASSIFIER), "--convert-args=--weightQuantBits 3", "--metric"
    assert [cli(*call, f"mine.py:signs:{least}").status for least in (0.7, 0.999)] == [0, 1]
    assert "ZeroDivisionError" in check(call[0], metric=lambda a, b: 1 / 0).error


def test_a_metric_with_nothing_to_judge_gives_no_match():
    assert "does not suit" in check(fixtures.parse(CLASSIFIER), metric="detections:0.9").error
    empty = fixtures.parse("g (float[1,40,6] x) => (float[1,40,6] y) { y = Relu (x) }")
    assert "finds nothing" in check(empty, metric="detections:0.9", fill="zeros").error


@pytest.mark.slow
def test_a_loss_that_grows_is_a_regression(saved, tmp_path):
    zoo, baseline = saved(CLASSIFIER, "zoo/model.onnx").parent, tmp_path / "baseline.json"

    def triage(bits, **keywords):
        return triage_models(
            [zoo], Options(convert_args=f"--weightQuantBits {bits}"), baseline=baseline, jobs=1, **keywords
        )

    triage(4, update_baseline=True)
    assert triage(5).models[0].status == "known"
    worse = triage(3)
    assert worse.models[0].status == "changed" and "grew" in worse.notes[0]
    first = json.loads(baseline.read_text())
    del first["models"]["model.onnx"]["loss"]
    baseline.write_text(json.dumps({**first, "baseline_version": 1}))
    assert triage(3).models[0].status == "known"
