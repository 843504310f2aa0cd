"""From the paths that a user gives to samples: some or all of the model's inputs, by name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..arrays import Value, Values, type_text
from ..errors import CannotCheck, suggest
from ..files import named_path
from ..options import Source
from . import formats
from .adapt import adapt
from .media import SUFFIXES, Media
from .slots import Slot

DESCRIBED = 4
HIDDEN = r"(^|/)(\.|__MACOSX/)"


@dataclass
class Sample:
    values: Values = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def described(values: Values) -> str:
    """The types of the first few inputs, and the values of those that are a single whole number."""

    def text(name: str, value: Value) -> str:
        single = getattr(value, "size", 0) == 1 and value.dtype.kind in "biu"
        return f"{name} = {value.item()}" if single else f"{name} {type_text(value)}"

    texts = [text(*item) for item in values.items()]
    shown = [item for number, item in enumerate(texts) if number < DESCRIBED or " = " in item]
    return ", ".join(shown) + (f" and {len(texts) - len(shown)} more" if len(shown) < len(texts) else "") or "no inputs"


def read_samples(sources: Sequence[Source], media: Media, keep: Callable[[Values], Values]) -> list[Sample]:
    """Sources add up to one sample until an input comes a second time, which starts the next."""
    samples, slots = [Sample()], media.slots
    loose = [source for source in sources if not isinstance(source, Mapping) and Path(source).suffix in (".npy", ".pb")]
    for source in sources:
        position = loose.index(source) if source in loose and len(loose) == len(slots) else None
        for origin, arrays in _groups(source, media, position):
            named, ignored = _by_name(arrays, slots, origin)
            if named.keys() & samples[-1].values.keys():
                if position is not None:
                    raise CannotCheck(
                        f"{origin} and another file both fit {next(iter(named))!r}. Write each as NAME=FILE."
                    )
                samples[-1].values = keep(samples[-1].values)
                samples.append(Sample())
            sample = samples[-1]
            for name, value in named.items():
                adapted, changes = adapt(value, slots[name], origin)
                sample.values, sample.origins[name] = {**sample.values, name: adapted}, ", ".join([origin, *changes])
            if ignored:
                sample.notes.append(f"The model does not take {', '.join(map(repr, ignored))} from {origin}.")
    return samples


def _groups(source: Source, media: Media, position: int | None) -> Iterator[tuple[str, Values]]:
    slots = media.slots
    if isinstance(source, Mapping):
        yield "the given arrays", source
        return
    name, path = named_path(source)
    suffix = path.suffix.lower()
    if not path.exists():
        raise CannotCheck(f"There is no file or folder {path}. Check the path given to --inputs.")
    if name and (name not in slots or suffix == ".npz"):
        raise CannotCheck(f"{name}={path} needs an input's name, and a file of one tensor.{suggest(name, slots)}")
    if path.is_dir() or path.name == "input.json":
        yield from _folder(path if path.is_dir() else path.parent, media, name)
    elif suffix in SUFFIXES:
        yield from media.read([path], name)
    elif suffix == ".npz":
        yield path.name, formats.read_npz(path)
    elif suffix in (".npy", ".pb"):
        yield path.name, dict([_single(path, slots, name, position)])
    elif suffix in (".pkl", ".pickle", ".pt", ".pth"):
        raise CannotCheck(f"{path} {formats.PICKLED}")
    else:
        raise CannotCheck(
            f"{path} is in no form that --inputs reads: .npz, .npy, .pb, a test folder of ONNX or MNN, an "
            "image, a WAV file or a .txt of lines."
        )


def _folder(folder: Path, media: Media, name: str) -> Iterator[tuple[str, Values]]:
    def listed(pattern: str) -> list[Path]:
        paths = (path for path in folder.glob(pattern) if not re.search(HIDDEN, path.relative_to(folder).as_posix()))
        return sorted(paths, key=lambda path: (path.parent, len(path.name), path.name))  # input_2 before input_10

    label, slots = folder.absolute().name, media.slots
    if (folder / "input.json").exists():
        yield label, formats.read_mnn_folder(folder, slots)
    elif files := listed("input_*.pb") or listed("*.npy"):
        arrays = [_single(file, slots, name, None) for file in files]
        repeated = len(dict(arrays)) < len(arrays)
        yield from (
            ((f.name, dict([a])) for f, a in zip(files, arrays, strict=True)) if repeated else [(label, dict(arrays))]
        )
    elif inner := listed("test_data_set_*") or listed("*.npz"):
        for path in inner:
            yield from _groups(path, media, None)
    elif files := [file for file in listed("**/*") if file.suffix.lower() in SUFFIXES and file.is_file()]:
        yield from media.read(files, name)
    else:
        raise CannotCheck(
            f"{folder} holds no input.json, test_data_set_N, array, image, sound or text. Check the path."
        )


def _single(path: Path, slots: Mapping[str, Slot], name: str, position: int | None) -> tuple[str, Value]:
    names = list(slots)
    numbered = re.fullmatch(r"input_(\d+)", path.stem)
    by_file = path.stem if path.stem in slots else ""
    by_number = names[int(numbered[1])] if numbered and int(numbered[1]) < len(names) else ""
    if path.suffix.lower() == ".npy":
        stored, value = "", formats.read_npy(path)
    else:
        by_file = "" if by_number else by_file  # ONNX's input_N.pb counts positions, whatever the inputs are called
        stored, value = formats.read_pb(path, slots.get(name or by_file or by_number))
    name = name or (stored if stored in slots else "") or by_file or by_number
    if not name:
        fitting = _fitting(value, slots)
        if len(fitting) == 1 or len(names) == 1:
            return (fitting or names)[0], value
        if position is None:
            raise CannotCheck(
                f"{path} could be for any of {', '.join(map(repr, fitting or names))}. Write NAME={path}."
            )
        name = names[position]
    return name, value


def _fitting(value: Value, slots: Mapping[str, Slot]) -> list[str]:
    def fits(slot: Slot) -> bool:
        try:
            adapt(value, slot, "")
        except CannotCheck:
            return False
        return True

    return [name for name, slot in slots.items() if fits(slot)]


def _by_name(arrays: Values, slots: Mapping[str, Slot], origin: str) -> tuple[Values, list[str]]:
    """The arrays under the model's names, and the names that the model does not take."""
    known = {name: value for name, value in arrays.items() if name in slots}
    unknown, missing = [name for name in arrays if name not in slots], [name for name in slots if name not in arrays]
    if not arrays and slots:
        raise CannotCheck(f"{origin} holds no array. Save the inputs with numpy.savez.")
    if not unknown or not missing:
        return known, unknown
    positional = unknown == [f"arr_{i}" for i in range(len(unknown))]
    if not known and len(unknown) == len(missing) and (positional or len(slots) == 1):
        return {name: arrays[key] for name, key in zip(missing, unknown, strict=True)}, []
    if positional:
        fitting = [_fitting(arrays[key], {name: slots[name] for name in missing}) for key in unknown]
        if all(len(names) == 1 for names in fitting) and len({names[0] for names in fitting}) == len(unknown):
            return {**known, **{names[0]: arrays[key] for names, key in zip(fitting, unknown, strict=True)}}, []
    raise CannotCheck(
        f"{origin} has an array {unknown[0]!r}, which is no input of the model, and none for "
        f"{', '.join(map(repr, missing))}.{suggest(str(unknown[0]), missing)} Save each array under its input's name."
    )
