"""Images, sound and lines of text, made into what the model takes."""

from __future__ import annotations

import importlib
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array, Values, is_float
from ..errors import CannotCheck
from ..options import Options
from .formats import reading
from .slots import Slot, require_within_limit

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
SOUNDS = (".wav", ".flac")
SUFFIXES = (*IMAGES, *SOUNDS, ".txt")
CHANNELS = (3, 1)
STRIDE = 32  # a network that halves an image five times may need its sides to be multiples of this
MOST_TOKENS = 512
PADDING = {"direction": "Right", "pad_to_multiple_of": None, "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
TRUNCATION = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
TOKEN_INPUTS = {"mask": "attention_mask", "type": "type_ids", "segment": "type_ids", "position": ""}

Items = Iterator[tuple[str, Values]]  # each with its origin, in words


class Media:
    def __init__(self, slots: Mapping[str, Slot], options: Options, model: Path) -> None:
        self.slots, self.options, self.model = slots, options, model
        self.stride = 1  # for sides that the model leaves open
        self.is_uneven = False  # some such side was no multiple of `STRIDE`

    def read(self, files: Sequence[Path], name: str) -> Items:
        """`name` is the input that they are for, if the user said."""
        kinds = {next(k for k in (IMAGES, SOUNDS, SUFFIXES) if file.suffix.lower() in k) for file in files}
        if len(kinds - {SUFFIXES}) > 1:
            raise CannotCheck(f"{files[0].parent} holds both images and sound. Give a folder of one kind.")
        if IMAGES in kinds:  # any text beside them is their labels
            slot = self._slot(name, "an image", lambda slot: self._layout(slot) is not None)
            yield from (self._image(file, slot) for file in files if file.suffix.lower() in IMAGES)
        elif SOUNDS in kinds:
            slot = self._slot(name, "a waveform", self._takes_sound)
            yield from (item for file in files if file.suffix.lower() in SOUNDS for item in self._sound(file, slot))
        else:
            yield from (item for file in files for item in self._lines(file))

    def _slot(self, name: str, what: str, suits: Callable[[Slot], bool]) -> Slot:
        slots = [self.slots[name]] if name else list(self.slots.values())
        if len(suited := list(filter(suits, slots))) != 1:
            listed = ", ".join(f"{slot.name} {slot}" for slot in (suited or slots)[:6])
            advice = "Write NAME=PATH." if suited else "Prepare arrays yourself, and give them as .npz files."
            raise CannotCheck(f"{'Several inputs' if suited else 'No input'} could take {what}: {listed}. {advice}")
        return suited[0]

    def _sizes(self, slot: Slot) -> list[int | None]:
        """None where neither the model nor a flag fixes one."""
        shape = self.options.shapes.get(slot.name) or slot.shape or ()
        return [self.options.dims.get(size) if isinstance(size, str) else size for size in shape]

    def _layout(self, slot: Slot) -> int | None:
        """The axis of the channels, from the end."""
        sizes = self._sizes(slot)
        if len(sizes) not in (3, 4) or not (is_float(slot) or slot.dtype == np.uint8):
            return None
        found = (axis for count in CHANNELS for axis in (-3, -1) if sizes[axis] == count)
        return next(found, -3 if len(sizes) == 4 and sizes[1] is None else None)

    def _image(self, file: Path, slot: Slot) -> tuple[str, Values]:
        pillow, operations = _library("PIL.Image", "images"), _library("PIL.ImageOps", "images")
        sizes, axis = self._sizes(slot), self._layout(slot) or -3
        channels, (height, width) = sizes[axis] or 3, sizes[-2:] if axis == -3 else sizes[-3:-1]
        try:
            with warnings.catch_warnings(), pillow.open(file) as stored:
                warnings.simplefilter("ignore")
                image = operations.exif_transpose(stored)
        except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
            raise CannotCheck(f"{file} cannot be read as an image ({error}). Save it again, or take it out.") from None
        if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
        scale = height / image.height if height else width / image.width if width else 1
        size = width or self._side(image.width * scale), height or self._side(image.height * scale)
        require_within_limit(str(file), size[0] * size[1] * channels * slot.dtype.itemsize * (sizes[0] or 1))
        image = image.convert("RGB" if channels == 3 else "L").resize(size, pillow.Resampling.BILINEAR)
        pixels = np.asarray(image).reshape(size[1], size[0], channels)[..., :: -1 if self.options.bgr else 1]
        values = np.moveaxis(self._normalised(pixels, slot), -1, axis)
        values = np.repeat(values[None], sizes[0] or 1, 0) if len(sizes) == 4 else values
        order = "grey" if channels == 1 else "BGR" if self.options.bgr else "RGB"
        return f"{file.name}, as {order} of {size[0]} x {size[1]}", {slot.name: values.astype(slot.dtype, order="C")}

    def _side(self, size: float) -> int:
        side = max(round(size / self.stride), 1) * self.stride
        self.is_uneven |= bool(side % STRIDE)
        return side

    def _normalised(self, pixels: Array, slot: Slot) -> Array:
        options = self.options
        if options.mean is None and options.std is None:
            if is_float(slot):
                raise CannotCheck(
                    "The model does not say how its pixels are scaled. Give --mean and --std for pixels from 0 to 255: "
                    "--mean 127.5 --std 127.5 gives -1 to 1, and --mean 0 --std 255 gives 0 to 1."
                )
            return pixels
        mean, std = (np.ravel(d if v is None else v) for v, d in ((options.mean, 0), (options.std, 1)))
        if not {mean.size, std.size} <= {1, pixels.shape[-1]} or not (np.isfinite([*mean, *std]).all() and std.all()):
            raise CannotCheck(f"--mean and --std each take 1 or {pixels.shape[-1]} numbers, and no std is 0.")
        if not is_float(slot):
            raise CannotCheck(f"{slot.name!r} takes the pixels as they are. Leave out --mean and --std.")
        if std.max() < 1:
            scaled = " ".join(f"--{n} {','.join(f'{255 * x:g}' for x in v)}" for n, v in (("mean", mean), ("std", std)))
            raise CannotCheck(f"This --std is for pixels from 0 to 1, and here they run to 255. Write {scaled}.")
        return np.asarray((pixels - mean.astype(np.float32)) / std.astype(np.float32))

    def _takes_sound(self, slot: Slot) -> bool:
        sizes = self._sizes(slot)
        return is_float(slot) and bool(sizes) and sizes[-1] != 1 and all(size in (None, 1) for size in sizes[:-1])

    def _sound(self, file: Path, slot: Slot) -> Items:
        """A model of a fixed length gets one window after the other."""
        soundfile, soxr, rate = _library("soundfile", "audio"), _library("soxr", "audio"), self.options.sample_rate
        with reading(file, "a sound file"):
            info = soundfile.info(file)
            require_within_limit(str(file), 4 * info.frames * max(info.channels, rate / info.samplerate))
            wave, stored = soundfile.read(file, dtype="float32", always_2d=True)
        wave, sizes = soxr.resample(wave.mean(1), stored, rate) if stored != rate else wave.mean(1), self._sizes(slot)
        if not wave.size:
            raise CannotCheck(f"{file} holds no sound. Take it out.")
        rates = {name: rate for name in self.slots if name.lower() in ("sr", "sample_rate", "sampling_rate")}
        for start in range(0, len(wave), length := sizes[-1] or len(wave)):
            window = np.pad(part := wave[start : start + length], (0, length - len(part)))
            shaped = window.reshape(*[1] * (len(sizes) - 1), length)
            yield f"{file.name}, from {start / rate:g} s, as mono at {rate} Hz", {slot.name: shaped, **rates}

    def _lines(self, file: Path) -> Items:
        integers = [slot for slot in self.slots.values() if slot.dtype.kind in "biu" and len(self._sizes(slot)) == 2]
        fields = {s.name: next((f for k, f in TOKEN_INPUTS.items() if k in s.name.lower()), "ids") for s in integers}
        ids = self._slot("", "tokens", lambda slot: fields.get(slot.name) == "ids")
        batch, length = self._sizes(ids)
        tokenizer = self._tokenizer(file, length)
        with reading(file, "text"):
            require_within_limit(str(file), file.stat().st_size)
            lines = [(n, line) for n, line in enumerate(file.read_text("utf-8-sig").split("\n"), 1) if line.strip()]
        if not lines:
            raise CannotCheck(f"{file} holds no text. Write one sample on each line.")
        for number, line in lines:
            tokens = tokenizer.encode(line)
            rows = {name: getattr(tokens, field) if field else range(len(tokens.ids)) for name, field in fields.items()}
            arrays = {name: np.array([row] * (batch or 1), self.slots[name].dtype) for name, row in rows.items()}
            yield f"{file.name}, line {number}", arrays

    def _tokenizer(self, text: Path, length: int | None) -> Any:
        """It pads only for a model of a fixed `length`."""
        places = [folder / "tokenizer.json" for folder in (text.parent, *self._model_folders)]
        if not (path := self.options.tokenizer or next(filter(Path.exists, places), None)):
            raise CannotCheck(
                f"Text needs a tokenizer.json, and none lies beside {text} or the model. Give --tokenizer."
            )
        tokenizers = _library("tokenizers", "text")
        try:
            settings = json.loads(Path(path).expanduser().read_bytes())
            padding = {**PADDING, **(settings.get("padding") or {}), "strategy": {"Fixed": length}}
            settings.update(
                padding=padding if length else None, truncation={**TRUNCATION, "max_length": length or MOST_TOKENS}
            )
            tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on
        except Exception as error:  # the library raises nothing narrower
            raise CannotCheck(f"{path} cannot be read as a tokenizer.json ({error}).") from None

    @property
    def _model_folders(self) -> list[Path]:
        """Hugging Face keeps a model in onnx/, below its tokenizer."""
        folder = self.model.absolute().parent
        return [folder, *[folder.parent] * (folder.name == "onnx")]


def _library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CannotCheck(f"These inputs need {error.name}. Install bisect_debug[{extra}].") from None
