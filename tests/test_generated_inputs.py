import numpy as np
import pytest

import fixtures
from bisect_debug import check

pytestmark = pytest.mark.usefixtures("lasting_workers")


@pytest.fixture
def generated(tmp_path):
    def run(text, opset=17, **options):
        report = check(fixtures.parse(text, opset), target="ort", save_inputs=tmp_path / "in.npz", **options)
        assert report.verdict == "match", report.error
        return dict(np.load(tmp_path / "in.npz"))

    return run


def test_indices_masks_lengths_and_shared_dimensions(generated):
    made = generated("""g (int64[b,t] a, int64[b,t] c, int64[b] d, float[7,4] w_table) => (float[b,t,4] y,
        int64[b,t] z, bool[b,t] v)
        <int64 one = {1}, int64 two = {2}, int64 zero = {0}, int64[1] last = {1}> {
        shifted = Add (a, two)  y = Gather (w_table, shifted)  z = Sub (one, c)
        s = Shape (a)  n = Gather (s, one)  r = Range (zero, n, one)  e = Unsqueeze (d, last)  v = Less (r, e) }""")
    assert made["a"].shape == made["c"].shape == (2, 32)
    assert set(made["a"].flat) == set(range(5))
    assert set(made["c"].flat) == {0, 1} and made["c"][0].all()
    assert made["d"].tolist() == [32, 32]


def test_a_cache_is_filled_and_the_mask_spans_it(generated):
    made = generated("""g (int64[batch,new] ids, float[batch,2,past,4] past_key, int64[batch,total] attention_mask,
        float[9,4] w_table)
        => (float[batch,2,total,4] present, float[batch,2,total,4] y) <int64[1] head = {1}, int64[2] sides = {1, 3}> {
        e = Gather (w_table, ids)  f = Unsqueeze (e, head)  k = Concat <axis = 1> (f, f)
        present = Concat <axis = 2> (past_key, k)
        m = Cast <to = 1> (attention_mask)  n = Unsqueeze (m, sides)  y = Mul (present, n) }""")
    assert made["attention_mask"].shape[1] == made["past_key"].shape[2] + made["ids"].shape[1]
    assert made["past_key"].size


def test_a_scalar_takes_the_value_that_the_graph_compares_it_with(generated):
    text = """g (float[8] x, int64 k) => (float[8] y) <int64 rate = {22050}> { e = Equal (k, rate)
         n = Neg (x)  y = Where (e, x, n) }"""
    assert generated(text)["k"] == 22050


@pytest.mark.parametrize("dimension", ["named", "unnamed", -1, "?"])
def test_an_image_gets_a_realistic_size_and_its_channels_from_the_weights(tmp_path, dimension):
    model = fixtures.parse("g (float[n,c,h,w] x, float[2,5,3,3] w_k) => (float[n,2,?,?] y) { y = Conv (x, w_k) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim if dimension != "named" else []:
        dim.Clear()
        if dimension != "unnamed":
            setattr(dim, "dim_value" if dimension == -1 else "dim_param", dimension)
    assert check(model, target="ort").inputs[0].type == "float32[2,5,224,224]"


def test_a_size_that_the_reference_rejects_is_replaced(generated):
    text = """g (float[1,2,t] x, float[750] w_table) => (float[1,2,750] y) {
        a = MaxPool <kernel_shape = [2], strides = [2]> (x)  y = Add (a, w_table) }"""
    assert generated(text)["x"].shape == (1, 2, 1500)


def test_floats_hold_negatives_and_zeros_unless_they_give_nan(generated):
    x = generated("g (float[200] x) => (float[200] y) { y = Neg (x) }")["x"]
    assert (x < 0).any() and (x == 0).any()
    assert (generated("g (float[200] x) => (float[200] y) { y = Sqrt (x) }")["x"] > 0).all()


@pytest.mark.parametrize(
    "kind", ["float16", "double", "int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64", "bool", "string"]
)
def test_every_type(generated, kind):
    x = generated(f"g ({kind}[40] x) => ({kind}[40] y) {{ y = Identity (x) }}")["x"]
    assert len(set(x)) > 1 and (x.dtype.kind == "U" if kind == "string" else x.dtype == np.dtype(kind))


@pytest.mark.parametrize(
    ("nodes", "top"),
    [
        ("k = Constant <value = int32[2,1] {0, 256}> ()  e = Equal (x, k)  y = Cast <to = 1> (e)", 256),
        ("k = Constant <value = float {255}> ()  f = Cast <to = 1> (x)  y = Div (f, k)", 255),
        ("y = Cast <to = 1> (x)", 9),
    ],
)
def test_integers_span_what_the_graph_provides_for(generated, nodes, top):
    assert generated(f"g (int32[1,4000] x) => (float[?,4000] y) {{ {nodes} }}")["x"].max() == top


def test_types_that_only_the_evaluator_takes():
    model = fixtures.parse("g (bfloat16[8] x) => (float[8] y) { y = Cast <to = 1> (x) }")
    assert "--reference onnx" in check(model).error
    assert check(model, reference="onnx", target="onnx").verdict == "match"


def test_when_nothing_works_it_says_what_to_supply():
    model = fixtures.parse("g (float[n] x) => (float[7919] y) <int64[1] s = {7919}> { y = Reshape (x, s) }")
    assert "Supply 'x' (float32[n]) with --inputs" in check(model).error


def test_a_match_on_saturated_outputs_says_that_it_means_little():
    model = fixtures.parse("g (float[9] x) => (float[9] y) <float k = {50}> { a = Add (x, k)  y = Sigmoid (a) }")
    assert "means little" in check(model).notes[0]


TWO = "g (float[n,m] x, float[n,m] z) => (float[n,m] y) { y = Add (x, z) }"


def test_the_seed_decides(generated):
    first, again, other = (generated(TWO, seed=seed)["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_flags_steer_the_choice(cli, saved, tmp_path):
    model = saved(fixtures.parse(TWO.replace("z", "onnx_z")))
    assert (
        cli(model, "--shape", "x:3,5", "--range", "x:-9,-8", "--fill", "arange", "--save-inputs", "in.npz").status == 0
    )
    made = np.load(tmp_path / "in.npz")
    assert made["onnx_z"].tolist() == np.arange(15).reshape(3, 5).tolist()
    assert ((made["x"] >= -9) & (made["x"] <= -8)).all()
    assert cli(model, "--dim", "m=7").report["inputs"][0]["type"] == "float32[2,7]"


def test_the_search_uses_the_trial_that_failed(cli, saved):
    model = saved("""g (float[n,t] x) => (float[n,t] y) <int64 zero = {0}, int64 three = {3}> {
        s = Shape (x)  b = Gather (s, zero)  many = Equal (b, three)  [bad] a = Atan (x)  y = Where (many, a, x) }""")
    assert cli(model, "DEBUG", "--target", "saboteur").status == 0
    report = cli(model, "DEBUG", "--target", "saboteur", "--trials", "3").report
    assert (report["runs"], report["findings"][0]["nodes"]) == ({"wrong": 1, "total": 3}, ["bad"])
    assert report["inputs"][0]["type"].startswith("float32[3,")


def test_sequence_inputs_are_generated():
    model = fixtures.parse("g (seq(float[2]) x) => (float[6] y) { y = ConcatFromSequence <axis = 0> (x) }")
    assert check(model, target="ort").inputs[0].type == "sequence of 3"
