"""A folder for each finding that shows the fault without this package."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
from onnx import ModelProto, helper, printer

from ..compare import DEFAULT_RTOL
from ..diagnose.fault import Fault
from ..diagnose.trial import Trial
from ..engines.adapters.mnn_testdir import write_inputs, write_numbers
from ..engines.spec import BUILT_IN
from ..errors import CannotCheck
from ..files import staging
from ..graph.cut import CannotCut, declare
from ..inputs.formats import write_npz
from ..records import Finding, Reproducer
from ..report import words
from . import folder as destination
from .anonymous import SETTING, NeedsOriginals, anonymous
from .smaller import smaller
from .specimen import Specimen, extract, failing_trial

FLAKY_RUNS = 20
SHOWN_VALUES = 64
TEMPLATES = jinja2.Environment(  # a script and Markdown: the templates quote what they take from a model
    loader=jinja2.PackageLoader(__package__ or ""), keep_trailing_newline=True, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.filters["literal"] = ascii


class NotReproduced(Exception):
    pass


def write_reproducers(
    faults: Sequence[Fault], findings: Sequence[Finding], folder: Path, anonymize: bool
) -> list[Reproducer]:
    """The first at the top of `folder`, the others in subfolders."""
    records: list[Reproducer] = []
    with staging(folder) as stage:
        top = stage / "all"
        for number, (fault, finding) in enumerate(zip(faults, findings, strict=True), 1):
            fault.lab.rig.progress(f"writing reproducer {number} of {len(faults)}")
            draft, name = stage / str(number), f"finding-{number}" if top.exists() else ""
            try:
                notes = _write(fault, finding, draft, anonymize)
                _verify(fault, draft)
            except (NotReproduced, NeedsOriginals, CannotCut, CannotCheck) as reason:
                records.append(
                    Reproducer("", finding.nodes, False, 0, (f"No reproducer for finding {number}: {reason}.",))
                )
                continue
            records.append(
                Reproducer(str(folder / name), finding.nodes, True, (draft / "model.onnx").stat().st_size, notes)
            )
            shutil.move(draft, top / name)
        if top.exists():
            destination.move_in(top, folder)
    return records


def _write(fault: Fault, finding: Finding, folder: Path, anonymize: bool) -> tuple[str, ...]:
    rig, notes = fault.lab.rig, []
    if fault.rounding:
        raise NotReproduced("no node is wrong, so there is no bug to report")
    if not (fault.proven and fault.trial and fault.nodes):
        raise NotReproduced("it is not proven")
    if not all(
        isinstance(value, np.ndarray)
        for value in (*fault.trial.build.feeds.values(), *fault.trial.build.expected.values())
    ):
        raise NotReproduced("it takes or gives a sequence, which an .npz file cannot hold")
    if rig.target.spec.name not in BUILT_IN or fault.lab.tape.graph is not fault.lab.graph:
        raise NotReproduced("it takes a second model or a plugged-in engine, which a script cannot carry")

    def fails(candidate: Specimen) -> bool:
        return failing_trial(candidate, fault) is not None

    specimen = extract(fault)
    if fails(fixed := specimen.with_fixed_shapes()):
        specimen = fixed
    else:
        notes.append("The fault needs dynamic dimensions, so they are kept.")
    if len((plain := specimen.with_initializers()).model.graph.node) < len(specimen.model.graph.node) and fails(plain):
        specimen = plain
    specimen = smaller(specimen, fails)
    if anonymize:
        specimen, note = anonymous(specimen, fails)
        notes.append(note)
    if (trial := failing_trial(specimen, fault)) is None:
        raise NotReproduced("the nodes do not fail once they stand alone")
    model = specimen.copy()
    for value in model.graph.output:
        value.CopyFrom(declare(value.name, trial.build.expected[value.name]))
    folder.mkdir()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    write_npz(folder / "inputs.npz", specimen.feeds)
    write_npz(folder / "expected.npz", trial.build.expected)
    if rig.target.spec.name == "mnn":
        write_inputs(folder / "testdir", specimen.feeds, list(trial.build.expected))
        for name, value in trial.build.expected.items():
            write_numbers(folder / "testdir" / f"{name}.txt", value)
    facts = _facts(fault, finding, model, trial, notes)
    for name in ("reproduce.py", "README.md"):
        (folder / name).write_text(TEMPLATES.get_template(f"{name}.jinja").render(facts), "utf-8")
    return tuple(notes)


def _verify(fault: Fault, folder: Path) -> None:
    spec = fault.lab.rig.target.spec
    environment = {**os.environ, "MNNCONVERT": spec.option("converter"), "TMPDIR": str(fault.lab.rig.workshop.folder())}
    command = [spec.python or sys.executable, str(folder.absolute() / "reproduce.py")]
    done = subprocess.run(command, capture_output=True, env=environment, text=True, errors="replace")
    if done.returncode != 1 or "The fault is there" not in done.stdout:
        said = "".join((done.stdout + done.stderr).strip().splitlines()[-1:])
        raise NotReproduced(f"its script does not show the fault in a new process ({said})")


def _facts(fault: Fault, finding: Finding, model: ModelProto, trial: Trial, notes: list[str]) -> dict[str, object]:
    rig, result = fault.lab.rig, trial.result
    options = dict(rig.target.spec.options)
    difference = result.worst(fault.symptom)
    blocks = {"model": _as_text(model), "message": result.failure.message if result.failure else ""}
    for side, values in (("expected", trial.build.expected), ("actual", trial.actual)):
        shown = [name for name in values if not difference or name == difference.name]
        blocks[side] = "\n".join(f"{name} = {np.array2string(values[name], threshold=SHOWN_VALUES)}" for name in shown)
    blocks = {key: "\n".join(map(words.inert, text.splitlines())) for key, text in blocks.items()}
    return {
        "title": re.sub(r"[^\w +,:]", "_", words.title(finding)),
        "target": rig.target.traits.description,
        "reference": rig.reference.traits.description,
        "engine": rig.target.spec.name,
        "native": bool(options.pop("converter", "")),
        "options": {key: value for key, value in options.items() if value and key != "libraries"},
        "live_reference": rig.reference.spec.name == "ort"
        and rig.reference.traits.faithful
        and not rig.target.spec.python,
        "machine": f"{platform.system()} {platform.machine()}, {_processor()}, Python {platform.python_version()}",
        "symptom": words.failure(result.failure)
        if result.failure
        else words.difference(difference)
        if difference
        else "",
        "runs": FLAKY_RUNS if fault.runs or result.corrupts else 1,
        "flaky": fault.runs,
        "seconds": round(trial.build.limit()) + 1,
        "tolerance": float(f"{min(max(DEFAULT_RTOL, rig.blame.rtol), result.error / 2 or 1):.2g}"),
        "opinion": finding.opinion.text if finding.opinion and finding.opinion.blames != "unknown" else "",
        "notes": notes,
        "blocks": blocks,
        "fence": "`" * max([3, *(len(run) + 1 for text in blocks.values() for run in re.findall("`+", text))]),
    }


def _as_text(source: ModelProto) -> str:
    model = ModelProto.FromString(source.SerializeToString())
    for tensor in [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) > SETTING]:
        model.graph.value_info.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        model.graph.initializer.remove(tensor)
    return printer.to_text(model)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    features = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "asimddp", "i8mm", "sve2") if f" {flag}" in text]
    return " ".join([name[1] if name else platform.processor(), *features])
