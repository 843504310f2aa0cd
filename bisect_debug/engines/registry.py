"""From `NAME[:option=value,...]` to the adapter that a worker loads."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ..errors import CannotCheck, suggest
from . import paths
from .mnn import arm
from .mnn import options as mnn
from .packing import Packing
from .spec import EngineSpec

ENTRY_POINTS = "bisect_debug.engines"
BUILT_IN = {
    "mnn": mnn.WHEEL,
    "ort": f"{__package__}.ort:OnnxRuntime",
    "onnx": f"{__package__}.onnx_evaluator:OnnxEvaluator",
    "openvino": f"{__package__}.openvino:OpenVino",
    "opencv": f"{__package__}.opencv:OpenCv",
    "float16": f"{__package__}.float16:Float16",
    "saved": f"{__package__}.saved:Saved",
}
SETUPS = {"arm64": (arm.install, "MNN's ARM build, for --target mnn:emulate=cortex-a76,precision=low")}


def parse(text: str, role: str, convert_args: str = "", custom_op_libraries: Sequence[str] = ()) -> EngineSpec:
    name, _, rest = text.partition(":")
    name, options, pythons = name.strip().lower(), {}, []
    for item in re.split(r",\s*(?=\w+=)", rest) if rest else []:
        key, equals, value = item.partition("=")
        if not equals:
            raise CannotCheck(f"The {role} {text!r} is not valid. Write it as NAME:option=value,option=value.")
        options[key.strip()] = value.strip()
        pythons += [value.strip()] * (key.strip() == "python")
    options.pop("python", None)
    ssh = options.pop("ssh", None)
    if ssh is not None and not re.fullmatch(r"\w\S*", ssh):
        raise CannotCheck(f"ssh={ssh} is not valid. Give a host as you would to ssh, such as user@board.")
    python, *others = [python if ssh else paths.executable(python) for python in pythons] or [""]
    if name == "saved" and options.get("dir"):
        options["dir"] = os.path.abspath(os.path.expanduser(options["dir"]))
    if name == "ort":
        options.setdefault("optimize", "none" if role == "reference" else "all")
    if name in ("ort", "float16", "saved") and custom_op_libraries:
        options["libraries"] = os.pathsep.join(map(paths.existing, custom_op_libraries))
    spec = EngineSpec(name, _adapter(name), tuple(sorted(options.items())), python, ssh=ssh or "", others=tuple(others))
    if spec.adapter == mnn.WHEEL:
        return mnn.resolved(spec, convert_args)
    if convert_args.strip():
        raise CannotCheck(f"--convert-args is for an engine with a converter, and {name} has none. Leave it out.")
    return spec


def _adapter(name: str) -> str:
    if name in BUILT_IN:
        return BUILT_IN[name]
    from importlib.metadata import entry_points

    plugins = {entry.name.lower(): entry.value for entry in entry_points(group=ENTRY_POINTS)}
    if name not in plugins:
        known = [*BUILT_IN, *plugins]
        raise CannotCheck(f"There is no engine {name!r}.{suggest(name, known)} Installed: {', '.join(known)}.")
    return plugins[name]


def packing(spec: EngineSpec) -> Packing | None:
    import pkgutil

    return pkgutil.resolve_name(spec.packing)(spec) if spec.packing else None
