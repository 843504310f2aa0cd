import numpy as np
import pytest

from bisect_debug.explain.patterns import describe
from bisect_debug.tolerance import Tolerance, compare, from_options

RNG = np.random.default_rng(0)
NORMAL = RNG.standard_normal((2, 6, 12, 12)).astype(np.float32)


def status(expected, actual, tolerance=None):
    return compare("t", np.asarray(expected), np.asarray(actual), tolerance or Tolerance()).status


def changed(array, index, value):
    result = array.copy()
    result[index] = value
    return result


@pytest.mark.parametrize(
    ("expected", "actual", "verdict"),
    [
        ([1.0, 2.0], [[1.0, 2.0]], "shape"),
        (1.0, [1.0], "shape"),
        (1.0, 1.001, "agrees"),
        ([1000, 2000], [1000, 2001], "value"),
        ([2**53 + 1], [2**53], "value"),
        ([True, False], [7, 0], "agrees"),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.001], "agrees"),
        ([np.nan, 1.0], [0.0, 1.0], "value"),
        ([0.0, 1.0], [np.nan, 1.0], "value"),
        ([np.inf, 1.0], [-np.inf, 1.0], "value"),
        ([np.inf, 1.0], [np.inf, 2.0], "value"),
        ([0.0, 6e-8], [1e-9, 1e-7], "agrees"),
        ([1e-8, -2e-8], [-1e-8, 2e-8], "value"),
        (["a", "b"], ["a", "c"], "value"),
        (np.zeros((0, 3)), np.zeros((0, 3)), "agrees"),
    ],
)
def test_rule(expected, actual, verdict):
    assert status(expected, actual) == verdict


@pytest.mark.parametrize("mask", [-1e4, -65504, -1e9, np.finfo(np.float32).min])
def test_a_mask_does_not_blind_the_comparison(mask):
    expected = changed(NORMAL, (..., 0), mask)
    assert status(expected, expected * np.float32(0.9999)) == "agrees"
    assert status(expected, changed(expected, (0, 0, 0, 5), 9)) == "value"
    assert status(expected, changed(expected, (0, 0, 0, 0), 0)) == "value"


def test_small_channels_are_judged_on_their_own_scale():
    head = np.concatenate([RNG.uniform(0, 640, (1, 4, 100)), RNG.uniform(0, 1, (1, 80, 100))], 1).astype(np.float32)
    assert status(head, head * np.float32(1.002)) == "agrees"
    assert status(head, changed(head, (0, 30, 7), head[0, 30, 7] + 0.3)) == "value"


@pytest.mark.parametrize("shape", [(1, 1000), (2, 384), (4, 384), (1, 128, 384)])
def test_an_approximation_passes_even_where_values_are_small_by_chance(shape):
    expected = RNG.standard_normal(shape).astype(np.float32)
    assert status(expected, expected + 4e-3 * np.abs(expected).max() * RNG.uniform(-1, 1, shape)) == "agrees"


def test_a_bound_from_the_user_stands_alone():
    assert status(NORMAL, NORMAL + 1e-3, from_options(None, 1e-4)) == "value"
    assert status(NORMAL, NORMAL + 1, from_options(None, 2)) == "agrees"
    assert status(NORMAL, NORMAL + 1e-3, from_options(1e-5, None)) == "value"


def test_the_worst_element_is_reported():
    difference = compare("t", NORMAL, changed(NORMAL, (1, 2, 3, 4), 50), Tolerance())
    assert (difference.worst_index, difference.worst_actual, difference.wrong) == ((1, 2, 3, 4), "50", 1)


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        (NORMAL[..., ::-1], "the right values in another order"),
        (NORMAL * 2, "the right values times 2"),
        (NORMAL + 3, "the right values plus 3"),
        (changed(NORMAL, (slice(None), 4), 1), "channel 4 only"),
        (np.pad(NORMAL[..., 1:-1, 1:-1], [(0, 0), (0, 0), (1, 1), (1, 1)]), "the border only, 1 wide"),
        (NORMAL * 0, "all zeros"),
        (NORMAL * np.nan, "all NaN"),
        (NORMAL.reshape(2, -1), "the right values in another shape"),
        (np.abs(NORMAL), ""),
    ],
)
def test_patterns(actual, words):
    assert describe(NORMAL, actual) == words
