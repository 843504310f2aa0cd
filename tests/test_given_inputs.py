import json
import pickle

import numpy as np
import pytest
from onnx import numpy_helper

import fixtures
from bisect_debug import check
from bisect_debug.errors import CannotCheck
from bisect_debug.graph.index import Graph
from bisect_debug.inputs.media import Media
from bisect_debug.inputs.samples import read_samples
from bisect_debug.inputs.slots import slots
from bisect_debug.options import Options

MODEL = fixtures.parse("""g (float[n,3,2,2] image, int64[n,4] ids) => (float[n,3,2,2] y, int64[n,4] z) {
    y = Neg (image)  z = Neg (ids) }""")
IMAGE, IDS = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2) / 4, np.array([[5, 6, 7, 8]])


def read(*sources):
    return read_samples(sources, Media(slots(Graph(MODEL)), Options(), None), dict)


def assert_clean(sample):
    for name, expected in (("image", IMAGE), ("ids", IDS)):
        np.testing.assert_array_equal(sample.values[name], expected, strict=True)
        assert sample.values[name].flags.c_contiguous


def mnn_folder(folder, text=lambda numbers: "\n".join(numbers), encoding="utf-8"):
    index = {"inputs": [{"name": "image", "shape": [1, 3, 2, 2]}, {"name": "ids", "shape": [1, 4]}], "outputs": ["y"]}
    (folder / "input.json").write_text(json.dumps(index), encoding)
    for name, array in (("image", IMAGE), ("ids", IDS)):
        (folder / f"{name}.txt").write_bytes(text([str(number) for number in array.flat]).encode(encoding))
    return folder


def test_npz_by_name_and_by_position(tmp_path):
    np.savez(tmp_path / "named.npz", ids=IDS, image=IMAGE, label=IDS)
    np.savez_compressed(tmp_path / "plain.npz", IMAGE, IDS)
    named, plain = read(tmp_path / "named.npz", tmp_path / "plain.npz")
    assert_clean(named), assert_clean(plain)
    assert "'label'" in named.notes[0]


def test_a_shell_pattern_gives_several_samples(cli, saved, tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, image=IMAGE, ids=IDS)
    assert cli(saved(MODEL), "DEBUG", "--inputs", "a.npz", "b.npz").report["runs"] == {"wrong": 0, "total": 2}


def test_single_files_by_name_by_fit_and_as_told(tmp_path):
    for name, array in (("image", IMAGE), ("a", IDS), ("b", IMAGE)):
        np.save(tmp_path / name, array)
    (tmp_path / "t.pb").write_bytes(numpy_helper.from_array(IDS, "ids").SerializeToString())
    for sources in (["image.npy", "t.pb"], ["a.npy", "b.npy"]):
        assert_clean(*read(*(tmp_path / name for name in sources)))
    assert_clean(*read(f"image={tmp_path / 'b.npy'}", f"ids={tmp_path / 'a.npy'}"))


def test_onnx_test_data_sets_are_several_samples(tmp_path):
    for number in range(2):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        for position, array in enumerate((IMAGE, IDS)):
            (folder / f"input_{position}.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    first, second = read(tmp_path)
    assert_clean(first), assert_clean(second)
    assert check(MODEL, inputs=tmp_path).runs.total == 2


@pytest.mark.parametrize("separator", ["\n", "\r\n", " ", "\t", ", ", ";"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_mnn_folder_as_editors_save_it(tmp_path, separator, encoding):
    assert_clean(*read(mnn_folder(tmp_path, lambda numbers: separator.join(numbers) + "\n\n", encoding)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda numbers: "\n".join(numbers).replace(".", ","), "not a comma"),
        (lambda numbers: "\n".join(["values", *numbers]), "line 1: 'values' is not a number"),
        (lambda numbers: "\n".join(numbers[1:]), "holds 11 numbers"),
    ],
)
def test_text_that_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(CannotCheck, match=cause):
        read(mnn_folder(tmp_path, text))


@pytest.mark.parametrize(
    ("given", "note"),
    [
        ({"image": IMAGE.astype(np.float64)}, "from float64"),
        ({"ids": IDS.astype(np.int32)}, "from int32"),
        ({"ids": IDS.astype(np.float32)}, "from float32"),
        ({"image": IMAGE[0]}, "reshaped from [3,2,2]"),
        ({"ids": IDS[None]}, "reshaped from [1,1,4]"),
        ({"image": np.asfortranarray(IMAGE)}, "from Fortran order"),
        ({"image": IMAGE.astype(">f4")}, "from big-endian"),
    ],
)
def test_what_loses_nothing_is_adapted_with_a_note(given, note):
    (sample,) = read({"image": IMAGE, "ids": IDS, **given})
    assert_clean(sample)
    assert note in sample.origins[next(iter(given))]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"image": IMAGE.transpose(0, 2, 3, 1)}, ["float32[1,2,2,3]", "float32[n,3,2,2]", "NHWC"]),
        ({"ids": IDS + 0.5}, ["float64[1,4]", "int64[n,4]", "5.5"]),
        ({"image": IMAGE.astype(float) * 1e300}, ["float32 cannot hold"]),
        ({"ids": np.array([["a"] * 4])}, ["string[1,4]"]),
        ({"imgae": IMAGE}, ["Did you mean 'image'"]),
    ],
)
def test_what_is_lossy_or_ambiguous_is_refused_with_both_sides_named(given, words):
    with pytest.raises(CannotCheck) as refusal:
        read(given)
    assert all(word in str(refusal.value) for word in words)


def test_the_inputs_not_given_are_generated_to_fit():
    report = check(MODEL, inputs={"ids": np.ones((5, 4), np.int64)})
    assert {item.name: item.type for item in report.inputs} == {"ids": "int64[5,4]", "image": "float32[5,3,2,2]"}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickles_are_never_loaded(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.savez(tmp_path / "objects.npz", image=np.array([trap], object))
    for name in ("plain.npy", "plain.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    for name in ("objects.npz", "plain.npy", "plain.pkl"):
        with pytest.raises(CannotCheck, match="pickled"):
            read(tmp_path / name)
    assert not trap.path.exists()
