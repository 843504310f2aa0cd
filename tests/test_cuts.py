"""What a cut keeps of its model, because some fault needs it."""

import numpy as np
import onnx
import pytest

import fixtures
from bisect_debug.graph.cut import cut
from bisect_debug.graph.index import Graph

MODEL = """<ir_version: 9, opset_import: ["ai.onnx.ml" : 1, "" : 17]>
    g (float[n,4] x, float[4,4] w_m, int64[1] i) => (float[n,4] y, int64[1] z) <int64[1] half = {3000000000}> {
        m = Transpose (w_m)  a = Sin (x)  b = MatMul (a, m)  c = Neg (b)  y = Sin (c)
        wide = Add (half, half)  z = Add (wide, i) }"""
VALUES = {"a": np.ones((2, 4), "f"), "m": np.ones((4, 4), "f"), "wide": np.array([6 * 10**9]), "i": np.array([1])}


def piece(*tensors):
    graph = Graph(fixtures.parse(MODEL))
    nodes = graph.producers(tensors)
    return cut(graph, nodes, graph.ends(nodes, graph.outputs), VALUES.__getitem__)


def test_weights_stay_constant_axes_dynamic_opsets_in_order_and_inner_tensors_hidden():
    model = piece("b", "c").model
    (fed,) = model.graph.input
    assert [item.name for item in model.graph.initializer] == ["m"]
    assert [dim.HasField("dim_value") for dim in fed.type.tensor_type.shape.dim] == [False, True]
    assert [item.domain for item in model.opset_import] == ["ai.onnx.ml", ""]
    assert [item.name for item in model.graph.output] == ["c"]


def test_a_wide_integer_is_fed_and_not_folded():
    assert set(piece("z").feeds) == {"wide", "i"}


@pytest.mark.parametrize("count", [0, 28, 29, 4092, 600_000])
def test_a_saved_cut_reads_back_equal_whatever_the_size_of_its_weights(tmp_path, count):
    made = piece("b", "c")
    made.model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(count, dtype="f"), "more"))
    path = made.save(tmp_path / "cut.onnx")
    assert onnx.load(path) == made.model and path.stat().st_size == made.model.ByteSize()
