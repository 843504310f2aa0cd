"""Images, sound and text as people have them."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import fixtures
from bisect_debug import CannotCheck, Options, check
from bisect_debug.graph.index import Graph
from bisect_debug.inputs.media import Media
from bisect_debug.inputs.samples import read_samples
from bisect_debug.inputs.slots import slots

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
SCALED = {"mean": 0, "std": 1}


def read(inputs, path, **options):
    graph = Graph(fixtures.parse(f"g ({inputs}) => (float y) {{ y = Identity (x) }}"))
    return [item.values for item in read_samples([path], Media(slots(graph), Options(**options), Path("m.onnx")), dict)]


def test_an_image_takes_the_layout_and_size_of_the_model(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    (first,) = read("float[n,3,h,w] x", path, mean=[1, 2, 3], std=2, bgr=True)
    np.testing.assert_array_equal(first["x"][0], (PIXELS[..., ::-1].transpose(2, 0, 1) - np.c_[1:4][..., None]) / 2)
    np.testing.assert_array_equal(read("uint8[1,6,8,3] x", path)[0]["x"][0], PIXELS)
    assert read("float[2,1,12,w] x", path, **SCALED)[0]["x"].shape == (2, 1, 12, 16)


def test_images_as_cameras_and_editors_save_them_read_like_a_clean_one(tmp_path):
    grey = Image.fromarray(PIXELS[..., 0])
    turned = Image.Exif()
    turned[0x0112] = 6
    (tmp_path / "cats").mkdir()
    grey.convert("RGB").save(tmp_path / "cats/1.PNG")
    grey.convert("RGBA").save(tmp_path / "cats/2.png")
    grey.convert("P").save(tmp_path / "cats/3.bmp")
    grey.rotate(90, expand=True).save(tmp_path / "cats/4.png", exif=turned)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "5.png")
    for clutter in ("labels.txt", "Thumbs.db", "._5.png"):
        (tmp_path / clutter).write_text("no image")
    samples = read("float[1,3,6,8] x", tmp_path, **SCALED)
    assert len(samples) == 5 and all((item["x"] == PIXELS[..., 0]).all() for item in samples)


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ("float[1,3,6,8] x", {}, "Give --mean and --std"),
        ("float[1,3,6,8] x", {"mean": 0.5, "std": 0.5}, "--mean 127.5 --std 127.5"),
        ("float[1,3,6,8] x", {"mean": [1, 2], "std": 1}, "1 or 3 numbers"),
        ("float[1,80] x", SCALED, "No input could take an image"),
        ("float[1,3,6,8] x, float[1,3,6,8] z", SCALED, "NAME=PATH"),
    ],
)
def test_an_image_that_could_be_fed_wrongly_is_refused(tmp_path, inputs, options, cause):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.raises(CannotCheck, match=cause):
        read(inputs, tmp_path, **options)


@pytest.mark.parametrize(("name", "inputs"), [("a.jpg", "float[1,3,6,8] x"), ("a.wav", "float[1,n] x")])
def test_a_damaged_file_is_named(tmp_path, name, inputs):
    (tmp_path / name).write_bytes(b"\xff\xd8\xff")
    with pytest.raises(CannotCheck, match=name):
        read(inputs, tmp_path, **SCALED)


def test_sound_is_mixed_resampled_and_cut_into_windows(tmp_path):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate) / 2

    soundfile.write(tmp_path / "a.wav", np.c_[tone(44100), tone(44100)], 44100, "PCM_24")
    (whole,) = read("float[n,t] x, int64 sr", tmp_path)
    assert whole["sr"] == 16000 and np.abs(whole["x"][0] - tone(16000))[99:-99].max() < 1e-3
    assert [item["x"].shape for item in read("float[1,1,512] x", tmp_path)] == [(1, 1, 512)] * 4


def test_each_line_of_text_is_a_sample(tmp_path):
    words = {"type": "WordLevel", "vocab": {"?": 0, "red": 1, "fox": 2}, "unk_token": "?"}
    settings = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": words}
    (path := tmp_path / "lines.txt").write_bytes(b"\xef\xbb\xbfred fox\r\n\r\nfox\r\n")
    with pytest.raises(CannotCheck, match="--tokenizer"):
        read("int64[n,t] x", path)
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    assert [item["x"].tolist() for item in read("int64[n,t] x", path)] == [[[1, 2]], [[2]]]
    assert read("int32[1,3] x, int32[1,3] attention_mask", path)[0]["attention_mask"].tolist() == [[1, 1, 0]]


def test_samples_beyond_the_budget_wait_on_disk_and_are_all_judged():
    samples = [{"x": np.full((1, 20_000), number, "f")} for number in range(12)]
    samples[9]["x"] += 0.5
    model = fixtures.parse("g (float[1,20000] x) => (float[1,20000] y) { y = Relu (x) }")
    report = check(model, inputs=samples, memory_mb=1, metric=lambda _, actual: actual[0, 0] % 1 == 0)
    assert report.verdict == "diverged" and (report.metrics[0].value, report.metrics[0].count) == (11 / 12, 12)


def test_an_image_is_rounded_to_a_size_that_the_model_takes_only_if_it_has_to_be(tmp_path):
    Image.new("RGB", (70, 45), "red").save(tmp_path / "a.png")
    text = "g (float[1,3,h,w] x) => (float[1,?,?,?] y) {{ y = SpaceToDepth <blocksize = {}> (x) }}"
    used = [check(fixtures.parse(text.format(n)), inputs=tmp_path, **SCALED).inputs[0].type for n in (5, 8)]
    assert used == ["float32[1,3,45,70]", "float32[1,3,32,64]"]
