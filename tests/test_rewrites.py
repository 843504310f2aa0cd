"""Each rewrite is equivalent on ONNX Runtime, over random shapes and attributes."""

import itertools

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import ModelProto, TensorProto, helper, numpy_helper

from bisect_debug.graph.cut import declare
from bisect_debug.repair import edges, edit, rewrites
from bisect_debug.repair.rewrites import (
    barriers,
    defaults,
    folding,
    function_bodies,
    halves,
    indexing,
    lowering,
    packed,
    qlinear,
    quantized,
    rank,
    windows,
)
from bisect_debug.repair.site import Site

onnxruntime.set_default_logger_severity(4)


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *items):
        return items[self.int(0, len(items) - 1)]

    def shape(self, least=1):
        return self.ints(self.int(least, 4), 1, 5)

    def floats(self, *shape, special=()):
        values = self.rng.standard_normal(shape)
        return np.asarray(
            np.where(self.rng.random(shape) < 0.3, self.rng.choice([0, *special], shape), values), np.float32
        )

    def bytes(self, dtype, *shape):
        return np.asarray(self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)

    def some(self, **attributes):
        return {name: value for name, value in attributes.items() if self.int(0, 1)}


# Each gives an op type, its operands (the first is fed, the others constant), attributes and a number of outputs.
def window(d, kinds=("Conv", "ConvTranspose", "MaxPool", "AveragePool"), dimensions=None, **fixed):
    kind, n, channels = d.pick(*kinds), dimensions or d.int(1, 3), d.int(1, 3)
    kernel = d.ints(n, 2, 3)
    attributes = d.some(strides=d.ints(n, 1, 2), pads=d.ints(2 * n, 0, 1), dilations=d.ints(n, 1, 2))
    if kind == "AveragePool" or fixed:
        attributes.pop("dilations", None)
    if fixed:
        attributes.pop("pads", None)
    x = d.floats(d.int(1, 2), channels, *d.ints(n, 6, 9))
    if "Pool" in kind:
        return kind, [x], {**attributes, **fixed, "kernel_shape": kernel}, 1
    return (
        kind,
        [x, d.floats(*((2, channels) if kind == "Conv" else (channels, 2)), *kernel)],
        {**attributes, **fixed},
        1,
    )


def recurrent(d):
    kind, hidden, directions = d.pick("RNN", "GRU", "LSTM"), d.int(1, 4), d.int(1, 2)
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * hidden
    operands = [
        d.floats(d.int(1, 4), d.int(1, 3), 3),
        d.floats(directions, gates, 3),
        d.floats(directions, gates, hidden),
    ]
    return (
        kind,
        operands,
        {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else "forward"},
        d.int(1, 2),
    )


def gemm(d, bias=True):
    (m, k, n), flips = d.ints(3, 1, 5), d.some(transA=1, transB=1)
    operands = [
        d.floats(*((k, m) if "transA" in flips else (m, k))),
        d.floats(*((n, k) if "transB" in flips else (k, n))),
    ]
    return "Gemm", operands + [d.floats(n)] * (bias and d.int(0, 1)), {**flips, **d.some(alpha=0.5, beta=2.0)}, 1


def broadcast(*kinds):
    def make(d):
        shape = d.shape()
        other = [d.pick(size, 1) for size in shape[d.int(0, len(shape) - 1) :]]
        return d.pick(*kinds), [d.floats(*shape), d.floats(*other)], {}, 1

    return make


def unary(*kinds, special=(), **attributes):
    return lambda d: (d.pick(*kinds), [d.floats(*d.shape(), special=special)], d.some(**attributes), 1)


def normalisation(d):
    x = d.floats(*d.shape(2))
    return "BatchNormalization", [x, *(np.abs(d.floats(x.shape[1])) for _ in range(4))], {}, 1


def split(d):
    parts, shape = d.int(1, 3), d.shape()
    axis = d.int(0, len(shape) - 1)
    shape[axis] *= parts
    return "Split", [d.floats(*shape)], {"axis": axis}, parts


def along_axis(d):
    x = d.floats(*d.shape())
    return d.pick("Softmax", "Flatten", "ArgMax"), [x], {"axis": -d.int(1, x.ndim)}, 1


def einsum(d):
    equation = d.pick("ij,jk,kl->il", "ij,jk,kl", "bi,ij,bj->b", "ij,kj,kl,il->li", "i,j,k->kij")
    sizes = dict(zip("bijkl", d.ints(5, 1, 4), strict=True))
    terms = equation.split("->")[0].split(",")
    return "Einsum", [d.floats(*(sizes[letter] for letter in term)) for term in terms], {"equation": equation}, 1


def dequantize(d):
    dtype, shape = d.pick(np.uint8, np.int8), d.shape()
    axis = d.int(-len(shape), len(shape) - 1)
    each = d.pick([], [shape[axis]])
    return (
        "DequantizeLinear",
        [d.bytes(dtype, *shape), d.floats(*each), *[d.bytes(dtype, *each)] * d.int(0, 1)],
        {"axis": axis},
        1,
    )


def integer_product(d):
    m, k, n = d.ints(3, 1, 9)
    zeros = [d.bytes(np.uint8), d.bytes(np.uint8, *d.pick([], [n]))][: d.int(0, 2)]
    return "MatMulInteger", [d.bytes(np.uint8, *d.pick([], [2]), m, k), d.bytes(np.uint8, k, n), *zeros], {}, 1


def integer_convolution(d):
    _, operands, attributes, _ = window(d, ["Conv"], 2)
    zeros = [d.bytes(np.uint8), d.bytes(np.uint8)][: d.int(0, 2)]
    return "ConvInteger", [*(d.bytes(np.uint8, *item.shape) for item in operands), *zeros], attributes, 1


MS = {"domain": "com.microsoft"}


def steps(d, dtype=np.uint8, *shape, scale=0.02):
    """A scale and a zero point."""
    zero = np.zeros(shape, dtype) if shape else np.array(d.int(-9, 9) + 128 * (dtype == np.uint8), dtype)
    return np.asarray(d.rng.uniform(scale, 2 * scale, shape), np.float32), zero


def quantised(d, *shape, dtype=np.uint8):
    return d.bytes(dtype, *shape), *steps(d, dtype)


def qlinear_convolution(d):
    _, (x, w), attributes, _ = window(d, ["Conv"], 2)
    weights = d.bytes(np.int8, *w.shape) // 2, *steps(d, np.int8, *d.pick([], [2]))
    bias = [d.bytes(np.int8, 2).astype(np.int32) * 50] * d.int(0, 1)
    return "QLinearConv", [*quantised(d, *x.shape), *weights, *steps(d, scale=0.2), *bias], attributes, 1


def qlinear_binary(d):
    kind = d.pick("QLinearAdd", "QLinearMul", "QLinearMatMul")
    return kind, [*quantised(d, 4, 4), *quantised(d, 4, 4), *steps(d, scale=0.1)], {} if "Mat" in kind else MS, 1


def qgemm(d):
    turned, bias = d.int(0, 1), d.pick(None, d.bytes(np.int8, 3).astype(np.int32) * 50)
    weights = d.bytes(np.int8, *[5, 3][:: -1 if turned else 1]) // 2, *steps(d, np.int8, *d.pick([], [3]))
    result = steps(d, scale=0.2) * d.int(0, 1)
    return "QGemm", [*quantised(d, 2, 5), *weights, bias, *result], {"transB": turned, **d.some(alpha=0.5), **MS}, 1


def qlinear_unary(d):
    kinds = {
        "AveragePool": {"kernel_shape": [2, 2]},
        "GlobalAveragePool": {},
        "LeakyRelu": {"alpha": 0.1},
        "Sigmoid": {},
    }
    kind = d.pick(*kinds)
    return f"QLinear{kind}", [*quantised(d, 1, 2, 4, 4), *steps(d)], {**kinds[kind], **MS}, 1


def packed_product(d):
    k, n, bits = d.pick(32, 40, 96), d.int(1, 4), d.pick(4, 8)
    blocks = -(-k // 32)
    zeros = [d.bytes(np.uint8, n, -(-blocks * bits // 8))] * d.int(0, 1)
    operands = [d.floats(2, k), d.bytes(np.uint8, n, blocks, 4 * bits), d.floats(n, blocks) / 50, *zeros]
    return "MatMulNBits", operands, {"K": k, "N": n, "bits": bits, "block_size": 32, **MS}, 1


def quantised_lstm(d):
    sides = d.int(1, 2)
    each = d.pick([sides], [sides, 16])
    weights = [d.bytes(np.int8, sides, size, 16) // 2 for size in (6, 4)]
    scales = [item for _ in weights for item in steps(d, np.int8, *each, scale=0.002)]
    attributes = {"hidden_size": 4, "direction": "bidirectional" if sides == 2 else "forward", **MS}
    return (
        "DynamicQuantizeLSTM",
        [d.floats(3, 1, 6), *weights, d.floats(sides, 32), *[None] * 4, *scales],
        attributes,
        3,
    )


def gather(d):
    x, kind = d.floats(*d.shape()), d.pick("Gather", "GatherElements")
    axis = d.int(-x.ndim, x.ndim - 1)
    indices = d.rng.integers(-x.shape[axis], x.shape[axis], d.shape() if kind == "Gather" else x.shape)
    return kind, [x, indices], {"axis": axis}, 1


def strided_slice(d):
    x = d.floats(*d.shape())
    axes = d.rng.permutation(x.ndim)[: d.int(1, x.ndim)]
    ends = [d.pick(d.int(-7, 7), -(2**63)) for _ in axes]
    return (
        "Slice",
        [x, *map(np.array, (d.ints(len(axes), -7, 7), ends, axes, [d.pick(-2, -1, 1, 2) for _ in axes]))],
        {},
        1,
    )


def resize(dimensions, *modes):
    def make(d):
        x = d.floats(1, 2, *d.ints(dimensions, 4, 7))
        scales = np.array([1, 1, *(d.pick(0.5, 2, 3) for _ in range(dimensions))], np.float32)
        setting = d.pick([scales], [None, (scales * x.shape).astype(np.int64)])
        return (
            "Resize",
            [x, None, *setting],
            {"mode": d.pick(*modes), "coordinate_transformation_mode": d.pick("half_pixel", "asymmetric")},
            1,
        )

    return make


def vector_product(d):
    k = d.int(1, 5)
    left, right = d.pick(([k], [k]), ([*d.shape(), k], [k]), ([k], [*d.pick([], [2]), k, 3]))
    return "MatMul", [d.floats(*left), d.floats(*right)], {}, 1


def large_product(d):
    kind, (x, *others), attributes, count = d.pick(gemm, lambda d: window(d, ["Conv", "ConvTranspose"]))(d)
    return kind, [(x + 9) * 1000, *(other + 9 for other in others)], attributes, count


ODD = (np.nan, np.inf, -np.inf)
CASES = {
    defaults.default_attributes: lambda d: d.pick(
        window, normalisation, unary("LeakyRelu", "Transpose", "Softmax", "Elu")
    )(d),
    defaults.zero_bias: lambda d: d.pick(
        lambda d: window(d, ["Conv", "ConvTranspose"]), recurrent, lambda d: gemm(d, False)
    )(d),
    defaults.zero_state: recurrent,
    defaults.explicit_pads: lambda d: window(
        d, ["Conv", "MaxPool", "AveragePool"], auto_pad=d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    ),
    defaults.explicit_transposed_pads: lambda d: window(
        d, ["ConvTranspose"], auto_pad=d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    ),
    defaults.scalar_constant: lambda d: (
        d.pick("Add", "Sub"),
        [d.floats(2, 3, 4), d.floats(*[1] * d.int(1, 3))],
        {},
        1,
    ),
    lowering.stable_softplus: unary("Softplus"),
    lowering.stable_normalisation: lambda d: (
        "LayerNormalization",
        [d.floats(2, 3, 16), *(d.floats(16) for _ in range(d.int(1, 2)))],
        d.some(epsilon=0.1),
        1,
    ),
    defaults.split_sizes: split,
    defaults.positive_axis: along_axis,
    **dict.fromkeys(barriers.REWRITES[:-1], unary("Abs", "Transpose", special=ODD)),
    barriers.REWRITES[-1]: broadcast("Add", "Sub", "Mul"),
    lowering.mirrored_comparison: broadcast(*lowering.MIRRORED),
    lowering.is_nan: unary("IsNaN", special=ODD),
    lowering.is_infinite: lambda d: unary("IsInf", special=ODD, **{d.pick("detect_positive", "detect_negative"): 0})(d),
    lowering.cast_to_bool: lambda d: ("Cast", [d.floats(*d.shape(), special=ODD)], {"to": TensorProto.BOOL}, 1),
    lowering.leaky: broadcast("PRelu"),
    lowering.general_product: gemm,
    lowering.pairwise_einsum: einsum,
    quantized.dequantize: dequantize,
    quantized.quantize: lambda d: (
        "QuantizeLinear",
        [d.floats(2, 3, 4), *steps(d, d.pick(np.int8, np.uint8), *d.pick([], [3]))],
        {},
        1,
    ),
    quantized.in_floats: lambda d: ("MaxPool", [d.bytes(np.uint8, 1, 2, 6, 6)], {"kernel_shape": [2, 2]}, 1),
    qlinear.convolution: qlinear_convolution,
    qlinear.binary: qlinear_binary,
    qlinear.general_product: qgemm,
    qlinear.unary: qlinear_unary,
    qlinear.concatenation: lambda d: (
        "QLinearConcat",
        [*steps(d), *quantised(d, 2, 3), *quantised(d, 2, 2)],
        {"axis": 1, **MS},
        1,
    ),
    qlinear.choice: lambda d: ("QLinearWhere", [d.floats(6) > 0, *quantised(d, 6), *quantised(d, 6), *steps(d)], MS, 1),
    packed.packed_product: packed_product,
    packed.recurrence: quantised_lstm,
    quantized.integer_product: integer_product,
    quantized.integer_convolution: integer_convolution,
    quantized.dynamic_quantize: lambda d: ("DynamicQuantizeLinear", [d.floats(*d.shape())], {}, 3),
    indexing.positive_indices: gather,
    indexing.slice_by_gather: strided_slice,
    windows.pool_by_slices: lambda d: window(d, ["MaxPool"]),
    windows.resize_by_matrices: resize(2, "linear", "cubic"),
    function_bodies.specification_body: unary("HardSwish", "LogSoftmax", "LeakyRelu", "Softmax", "Celu"),
    rank.window_in_two_dimensions: lambda d: window(d, dimensions=1),
    rank.resize_in_two_dimensions: resize(1, "linear", "nearest"),
    rank.vector_as_matrix: vector_product,
    halves.pool_in_stages: lambda d: ("GlobalAveragePool", [d.floats(2, 3, *d.ints(d.int(1, 3), 1, 5))], {}, 1),
    **dict.fromkeys(halves.REWRITES[:2], large_product),
    **dict.fromkeys(halves.REWRITES[2:], lambda d: ("Add", [d.floats(9) + 20, np.array(1e-12, np.float32)], {}, 1)),
    folding.precomputed: broadcast("Mul"),
}


def evaluate(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def test_every_rewrite_has_a_property():
    families = rewrites.SPELLINGS, rewrites.BARRIERS, rewrites.LOWERINGS, rewrites.RANK_CHANGES, rewrites.FOLDINGS
    families += (rewrites.HALVES, rewrites.UNQUANTISED)
    assert {rewrite for family in families for rewrite in family} == CASES.keys()


def rewritten(rewrite, case, opset):
    """The model before and after, and its feeds. Raises if the case is not valid at that opset."""
    op_type, operands, attributes, count = case
    values = {f"in{i}": value for i, value in enumerate(operands) if value is not None}
    inputs, outputs = [f"in{i}" * (v is not None) for i, v in enumerate(operands)], [f"out{i}" for i in range(count)]
    model = ModelProto(
        ir_version=9, opset_import=[helper.make_opsetid("", opset), helper.make_opsetid(MS["domain"], 1)]
    )
    model.graph.node.append(helper.make_node(op_type, inputs, outputs, "node", **attributes))
    model.graph.input.append(declare("in0", values["in0"]))
    model.graph.initializer.extend(numpy_helper.from_array(values[name], name) for name in list(values)[1:])
    for name in outputs:
        model.graph.output.add(name=name)
    feeds = {"in0": values["in0"]}
    values.update(zip(outputs, evaluate(model, feeds), strict=True))

    def is_constant(name):
        return rewrite is folding.precomputed or name not in ("in0", *outputs)

    nodes = rewrite(Site(model.graph.node[0], opset, values.__getitem__, is_constant, lambda _: []))
    return model, nodes and edit.replaced(model, {edit.key(model.graph.node[0]): nodes}), feeds


def assert_same(before, after, feeds, share=1e-5):
    kind = before.graph.node[0].op_type
    for expected, actual in zip(evaluate(before, feeds), evaluate(after, feeds), strict=True):
        if kind.startswith(("QLinear", "QGemm")) and expected.dtype == actual.dtype == np.uint8:
            assert np.abs(actual.astype(int) - expected).max() <= 1 and np.count_nonzero(actual != expected) <= 1
            continue
        share = max(share, 0.02 * (kind == "DynamicQuantizeLSTM"))  # the original rounds its state to 8 bits
        scale = max(np.abs(np.nan_to_num(expected.astype(float), posinf=0, neginf=0)).max(initial=0), 1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=share * scale, strict=True)


EACH_REWRITE = pytest.mark.parametrize("rewrite", CASES, ids=lambda rewrite: rewrite.description.replace(" ", "_"))


@EACH_REWRITE
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_a_rewrite_computes_the_same(rewrite, seed):
    before, after, feeds = rewritten(rewrite, CASES[rewrite](Dice(seed)), 17)
    assert after
    assert_same(before, after, feeds)


@EACH_REWRITE
def test_a_rewrite_is_right_at_every_opset_that_it_claims(rewrite):
    claimed = set()
    for opset, seed in itertools.product(range(7, 24), range(2)):
        try:
            before, after, feeds = rewritten(rewrite, CASES[rewrite](Dice(seed)), opset)
        except Exception:  # the op itself has no such form at this opset
            continue
        if after:
            claimed.add(opset)
            assert_same(before, after, feeds)
    assert claimed >= {17, *OLDEST.get(rewrite, ())}


OLDEST = {lowering.is_nan: [9], quantized.integer_convolution: [10]}


@pytest.mark.parametrize(
    "rewrite",
    [item for item in CASES if item not in (folding.precomputed, packed.recurrence, qlinear.concatenation)],
    ids=lambda item: item.description,
)
def test_a_rewrite_is_right_at_edge_values(rewrite):
    for seed in range(6):
        before, after, feeds = rewritten(rewrite, CASES[rewrite](Dice(seed)), 17)
        finite = {name: np.nan_to_num(value, posinf=1, neginf=-1) for name, value in feeds.items()}
        for edge, changed in edges.edge_feeds(before, finite):
            if edge not in edges.ODD:
                assert_same(before, after, changed, 1e-2)


def test_dequantizing_keeps_its_output_type():
    case = "DequantizeLinear", [np.arange(6, dtype=np.uint8), np.array(0.5, np.float32)], {"output_dtype": 10}, 1
    model = helper.make_node(case[0], ["q", "s"], ["y"], **case[2])
    values = dict(zip("qs", case[1], strict=True))
    nodes = quantized.dequantize(Site(model, 23, values.__getitem__, "s".__eq__, lambda _: []))
    assert (nodes[-1].op_type, nodes[-1].attribute[0].i) == ("Cast", TensorProto.FLOAT16)
