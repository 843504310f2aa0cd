"""The flags. Each one's destination is the field of `Options` that it sets."""

from __future__ import annotations

import argparse
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar, get_args

from ..errors import CannotCheck, suggest
from ..options import Fill, Options

T = TypeVar("T")
USAGE = """
  %(prog)s MODEL.onnx                  compare the model's outputs
  %(prog)s MODEL.onnx NAME [NAME ...]  compare the named tensors instead
  %(prog)s MODEL.onnx DEBUG            compare; if they differ, find the nodes at fault
  %(prog)s triage PATH [PATH ...]      many models, against a baseline (see triage --help)
  %(prog)s setup arm64                 download MNN's ARM build, for --target mnn:emulate=cortex-a76"""
INPUT_FILE = r"(?i)\.(np[yz]|pb|png|jpe?g|bmp|webp|tiff?|wav|flac|txt)$|test_data_set_"
STATUSES = "Exit status: 0 the engines agree; 1 the target is wrong, crashes, hangs or refuses; 2 nothing can be said."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[\w-]+)", message)
        hint = suggest(unknown[1], re.findall(r"--[\w-]+", self.format_help())) if unknown else ""
        raise CannotCheck(f"{message}.{hint} See {self.prog} --help.")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """`--convert-args --fp16` is joined first, or argparse would take its value for a flag of ours."""
        joined = list(words)
        while "--convert-args" in joined[:-1]:
            at = joined.index("--convert-args")
            joined[at : at + 2] = [f"--convert-args={joined[at + 1]}"]
        return self.parse_intermixed_args(joined)


def model_parser() -> Parser:
    parser = Parser(prog="bisect-debug", usage=USAGE, epilog=STATUSES, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL.onnx", help="the model to check")
    parser.add_argument("tensors", nargs="*", metavar="DEBUG | NAME", help="search, or the tensors to compare")
    given = _add_shared(parser)
    given.add_argument(
        "--inputs",
        action="append",
        metavar="PATH",
        help=".npz, [NAME=].npy, [NAME=].pb, a test folder, images, WAV files or a .txt of lines; may be repeated",
    )
    given.add_argument(
        "--shape", dest="shapes", action="append", type=_shape, metavar="NAME:1,3,224,224", help="an input's shape"
    )
    given.add_argument(
        "--dim", dest="dims", action="append", type=_dim, metavar="NAME=SIZE", help="a named dimension's size"
    )
    given.add_argument(
        "--range", dest="ranges", action="append", type=_range, metavar="NAME:LOW,HIGH", help="an input's values"
    )
    given.add_argument("--save-inputs", metavar="FILE.npz", help="write the inputs that were used")
    parser.add_argument("-v", "--verbose", action="store_true", help="show what the engines print")
    parser.add_argument("--against", metavar="OTHER.onnx", help="the reference runs OTHER, the target runs MODEL")
    out = parser.add_argument_group("evidence")
    out.add_argument("--layers", action="store_true", help="measure the error at every tensor")
    out.add_argument("--csv", metavar="FILE", help="write the layer table")
    out.add_argument(
        "--save-tensors", metavar="FILE.npz", help="write both engines' values of the compared or faulty tensors"
    )
    out.add_argument("--repro", metavar="DIR", help="write a verified reproducer for each finding")
    out.add_argument("--anonymize", action="store_true", help="give the reproducer synthetic weights, inputs and names")
    out.add_argument(
        "--fix",
        metavar="OUT",
        help="write an .onnx model, or a converted .mnn file, that is right on the target",
    )
    return parser


def triage_parser() -> Parser:
    parser = Parser(
        prog="bisect-debug triage",
        usage="%(prog)s PATH [PATH ...] [options]",
        epilog="Exit status: 0 no new or changed fault; 1 there is one; 2 a model could not be checked, or a bad call.",
        allow_abbrev=False,
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="models, and folders to search for them")
    parser.add_argument("--config", metavar="FILE.toml", help="settings for each model")
    parser.add_argument("-j", "--jobs", type=int, metavar="N", help="models checked at once (default: one a core)")
    parser.add_argument("--dask", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    parser.add_argument("--baseline", metavar="FILE", help="mark each model new, fixed, changed or known")
    parser.add_argument("--update-baseline", action="store_true", help="write the results to the baseline")
    parser.add_argument("--resume", metavar="FILE", help="keep progress here (default: in the temporary folder)")
    parser.add_argument("--junit", metavar="FILE", help="write JUnit XML, with one failure for each regression")
    parser.add_argument("--markdown", metavar="FILE", help="write a summary for a pull request")
    _add_shared(parser)
    return parser


def options_from(arguments: argparse.Namespace) -> Options:
    names = {item.name for item in dataclasses.fields(Options)}
    given = {name: value for name, value in vars(arguments).items() if name in names and value is not None}
    given.update((name, dict(given[name])) for name in ("shapes", "dims", "ranges") if name in given)
    words = [name for name in given.get("tensors", ()) if name != "DEBUG"]
    # A shell makes `--inputs *.npz` into several words, of which argparse gives all but the first to the tensors.
    if paths := [word for word in words if "inputs" in given and re.search(INPUT_FILE, word)]:
        given["inputs"] = [*given["inputs"], *paths]
    given["tensors"] = [word for word in words if word not in paths]
    return Options(**given)


def _add_shared(parser: Parser) -> argparse._ArgumentGroup:
    parser.add_argument("--all", dest="all_faults", action="store_true", help="every fault, not only the first")
    parser.add_argument("--json", metavar="FILE", help="write the report for programs, whatever the verdict")
    parser.add_argument("--html", metavar="FILE", help="write a page that works offline")
    engines = parser.add_argument_group(
        "engines", "ENGINE is mnn, ort, onnx, openvino, opencv, float16 or saved, then :option=value,..."
    )
    engines.add_argument("--reference", metavar="ENGINE", help="the engine taken to be right (default: ort)")
    engines.add_argument("--target", metavar="ENGINE", help="the engine under test (default: mnn)")
    engines.add_argument("--convert-args", metavar='"..."', help="passed to MNN's converter, such as --fp16")
    engines.add_argument(
        "--custom-op-library", dest="custom_op_libraries", action="append", metavar="FILE", help="for ONNX Runtime"
    )
    limits = parser.add_argument_group("tolerance and limits")
    limits.add_argument("--rtol", type=float, help="error allowed, as a share of a tensor's scale (default: 0.01)")
    limits.add_argument(
        "--atol", type=float, help="error allowed, as an amount; giving one of the two sets the other to 0"
    )
    limits.add_argument(
        "--metric",
        action="append",
        metavar="[OUTPUT=]top1:0.99",
        help="pass by top1, cosine, detections or FILE.py:FUNCTION over all samples; may be repeated",
    )
    limits.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="when the target counts as hung (default: by model size)"
    )
    limits.add_argument("--max-time", type=float, metavar="SECONDS", help="stop the search and report how far it got")
    limits.add_argument("--memory-mb", type=int, metavar="MB", help="budget for intermediate tensors (default: 2048)")
    given = parser.add_argument_group("inputs", "Inputs that are not given are generated to suit the model.")
    given.add_argument("--seed", type=int, help="for generated inputs (default: 0)")
    given.add_argument("--fill", choices=get_args(Fill), help="how generated inputs are filled (default: random)")
    given.add_argument(
        "--trials", type=int, metavar="N", help="compare N times, in new processes and on new generated inputs"
    )
    given.add_argument("--mean", type=_numbers, metavar="M[,M,M]", help="images are fed as (pixel - mean) / std")
    given.add_argument("--std", type=_numbers, metavar="S[,S,S]", help="for pixels from 0 to 255")
    given.add_argument("--bgr", action="store_true", help="feed images as BGR, not RGB")
    given.add_argument("--sample-rate", type=int, metavar="HZ", help="sound is resampled to this (default: 16000)")
    given.add_argument(
        "--tokenizer", metavar="tokenizer.json", help="for text (default: the one beside it or the model)"
    )
    return given


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in re.split(r"[,\s]+", text.strip("[]() "))]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or one for each channel") from None


def _named(text: str, form: str, read: Callable[[list[str]], T]) -> tuple[str, T]:
    """A name may hold colons itself, so the split is at the last."""
    match = re.fullmatch(r"(.+)[:=]\s*[\[(]?([^:=]*?)[\])]?\s*", text, re.DOTALL)
    try:
        if match:
            return match[1].strip(), read([word for word in re.split(r"[,xX\u00d7\s]+", match[2]) if word])
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not of the form {form}")


def _shape(text: str) -> tuple[str, list[int]]:
    return _named(text, "NAME:1,3,224,224", lambda words: [int(word) for word in words])


def _dim(text: str) -> tuple[str, int]:
    return _named(text, "NAME=SIZE", lambda words: int(" ".join(words)))


def _range(text: str) -> tuple[str, tuple[float, float]]:
    def pair(words: list[str]) -> tuple[float, float]:
        low, high = map(float, words)
        return low, high

    return _named(text, "NAME:LOW,HIGH", pair)
