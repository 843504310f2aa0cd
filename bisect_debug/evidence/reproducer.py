"""A folder for each finding that shows the fault without this package."""

from __future__ import annotations

import inspect
import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
from onnx import ModelProto, helper, printer

from .. import rule
from ..diagnose.fault import Fault
from ..engines.protocol import Script
from ..engines.workers import heap
from ..errors import CannotCheck
from ..experiment.experiment import Doubt
from ..experiment.observation import Observation
from ..experiment.oracle import Oracle
from ..files import staging
from ..graph.cut import CannotCut, declare
from ..inputs.formats import write_npz
from ..records import Finding, Reproducer
from ..report import rows, words
from . import folder as destination
from .anonymous import SETTING, NeedsOriginals, anonymous
from .smaller import smaller
from .standalone import Standalone, extract, failing

FLAKY_RUNS = 20
SHOWN_VALUES = 64
TEMPLATES = jinja2.Environment(  # a script and Markdown: the templates quote what they take from a model
    loader=jinja2.PackageLoader(__package__ or ""), keep_trailing_newline=True, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.filters["literal"] = ascii


class NotReproduced(Exception):
    pass


def write_reproducers(
    oracle: Oracle, faults: Sequence[Fault], findings: Sequence[Finding], folder: Path, anonymize: bool
) -> list[Reproducer]:
    """The first at the top of `folder`, the others in subfolders."""
    records: list[Reproducer] = []
    with staging(folder) as stage:
        top = stage / "all"
        for number, (fault, finding) in enumerate(zip(faults, findings, strict=False), 1):
            oracle.progress(f"writing reproducer {number} of {len(faults)}")
            draft, name = stage / str(number), f"finding-{number}" if top.exists() else ""
            try:
                notes = _write(oracle, fault, finding, draft, anonymize)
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


def _write(oracle: Oracle, fault: Fault, finding: Finding, folder: Path, anonymize: bool) -> tuple[str, ...]:
    if fault.rounding:
        raise NotReproduced("no node is wrong, so there is no bug to report")
    if not fault.fails_alone or fault.observation is None:
        raise NotReproduced("it was not seen to fail alone")
    if fault.case.against:
        raise NotReproduced("it takes a second model, which a script cannot carry")
    small, notes = _shrunk(oracle, fault, anonymize)
    if (seen := failing(oracle, small, fault)) is None:
        raise NotReproduced("the nodes do not fail once they stand alone")
    target, reference = oracle.scripts(small.feeds, seen.expected)
    if target is None:
        raise NotReproduced("this engine has no script for one")
    model = small.copy()
    for value in model.graph.output:
        value.CopyFrom(declare(value.name, seen.expected[value.name]))
    folder.mkdir()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    write_npz(folder / "inputs.npz", small.feeds)
    write_npz(folder / "expected.npz", seen.expected)
    facts = {**_facts(oracle, fault, finding, model, seen), "notes": notes, "script": target, "live": reference}
    texts = {name: TEMPLATES.get_template(f"{name}.jinja").render(facts) for name in ("reproduce.py", "README.md")}
    for name, text in {**target.files, **texts}.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise NotReproduced(f"the engine's file {name!r} would lie outside the folder")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    _verify(oracle, target, folder)
    return tuple(notes)


def _shrunk(oracle: Oracle, fault: Fault, anonymize: bool) -> tuple[Standalone, list[str]]:
    def fails(candidate: Standalone) -> bool:
        return failing(oracle, candidate, fault) is not None

    assert fault.observation is not None
    small, notes = extract(fault), []
    if not all(
        isinstance(value, np.ndarray) for value in (*small.feeds.values(), *fault.observation.expected.values())
    ):
        raise NotReproduced("it takes or gives a sequence, which an .npz file cannot hold")
    if fails(fixed := small.with_fixed_shapes()):
        small = fixed
    else:
        notes.append("The fault needs dynamic dimensions, so they are kept.")
    if len((plain := small.with_initializers()).model.graph.node) < len(small.model.graph.node) and fails(plain):
        small = plain
    small = smaller(small, fails)
    if anonymize:
        small, note = anonymous(small, fails)
        notes.append(note)
    return small, notes


def _verify(oracle: Oracle, script: Script, folder: Path) -> None:
    environment, path = {**script.programs, **script.environment}, folder.absolute() / "reproduce.py"
    status, printed = oracle.target.spare.execute(path, environment, oracle.target.spec.python)
    if status != 1 or "The fault is there" not in printed:
        said = "".join(printed.strip().splitlines()[-1:])
        raise NotReproduced(f"its script does not show the fault in a new process ({said})")


def _facts(oracle: Oracle, fault: Fault, finding: Finding, model: ModelProto, seen: Observation) -> dict[str, object]:
    assert fault.observation is not None and fault.experiment
    difference, hidden = seen.worst(fault.symptom), ("converter", "libraries", "adb")  # these hold the user's paths
    blocks = {"model": _as_text(model), "message": seen.failure.message if seen.failure else ""}
    for side, values in (("expected", seen.expected), ("actual", seen.actual)):
        shown = [name for name in values if not difference or name == difference.name]
        blocks[side] = "\n".join(f"{name} = {np.array2string(values[name], threshold=SHOWN_VALUES)}" for name in shown)
    blocks = {key: "\n".join(map(words.inert, text.splitlines())) for key, text in blocks.items()}
    return {
        "title": re.sub(r"[^\w +,:]", "_", words.title(finding)),
        "target": oracle.target.traits.description,
        "reference": oracle.reference.workers.traits.description,
        "options": {key: value for key, value in oracle.target.spec.options if value and key not in hidden},
        "machine": f"{platform.system()} {platform.machine()}, {_processor()}, Python {platform.python_version()}",
        "symptom": words.failure(seen.failure) if seen.failure else words.difference(difference) if difference else "",
        "heaps": [heap.tunables(fill) for fill in heap.FILLS],
        "runs": FLAKY_RUNS if fault.observation.doubt > Doubt.NONE else len(heap.FILLS),
        "flaky": finding.runs,
        "unwritten": fault.holds("follows_fill"),
        "seconds": round(oracle.limits.cut(model.ByteSize(), len(model.graph.node)).seconds) + 1,
        "rule": inspect.getsource(rule).split('"""', 2)[2].strip() + "\n",
        "tolerance": fault.experiment.tolerance,
        "opinion": finding.opinion.text if finding.opinion and finding.opinion.blames != "unknown" else "",
        "origin": [words.inert(f"{head.capitalize()}: {text}") for head, text in rows.origin(finding)],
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
