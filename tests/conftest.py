import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest
from hypothesis import settings

import fixtures
from bisect_debug import debug
from bisect_debug.engines.workers.workspace import Workspace
from bisect_debug.run import frame

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A job in the background inherits these as ignored, and the program leaves an ignored signal alone.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@dataclass
class Done:
    status: int
    out: str
    err: str
    report: dict


@pytest.fixture(scope="session", autouse=True)
def plugins(tmp_path_factory):
    """Installs the engines in tests/plugins, and the one that the docs show, as a third party would."""
    folder = tmp_path_factory.mktemp("plugins")
    example = re.search(r"```python\n(# my_engine.py.*?)```", (ROOT / "docs/engines.md").read_text(), re.DOTALL)
    (folder / "my_engine.py").write_text(example[1])
    shutil.copytree(ROOT / "tests/plugins", folder, dirs_exist_ok=True)
    (info := folder / "plugins-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[bisect_debug.engines]\nsaboteur = saboteur:Saboteur\nmine = my_engine:MyEngine\n"
        "simulated = simulated:Simulated\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(ROOT)]))
        yield


def command(*words):
    return [sys.executable, "-m", "bisect_debug", *map(str, words)]


@pytest.fixture
def cli(tmp_path):
    """Runs the command line in `tmp_path`, with `--json`. No run may end in a traceback."""

    def run(*words, **popen):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        done = subprocess.run(command(*words, "--json", report), cwd=tmp_path, capture_output=True, text=True, **popen)
        assert "Traceback" not in done.stderr and "itself failed" not in done.stderr, done.stderr
        return Done(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()))

    return run


@pytest.fixture
def saved(tmp_path):
    """Writes a fixture, ONNX text or a ModelProto to `tmp_path`."""

    def save(model, name="model.onnx", **keywords):
        if isinstance(model, str):
            model = fixtures.load(model).model if model in fixtures.NAMES else fixtures.parse(model)
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path, **keywords)
        return path

    return save


@pytest.fixture
def native(tmp_path):
    """The wheel's converter behind MNNConvert's command line."""
    path = tmp_path / "MNNConvert"
    path.write_text(f"#!{sys.executable}\nimport sys, _tools\n_tools.mnnconvert(sys.argv)\n")
    path.chmod(0o755)
    return path


def blamed(report):
    assert report.verdict == "diverged", report
    return [set(finding.nodes) for finding in report.findings]


def renamed(model, names):
    """Tensors and nodes of the top-level graph."""
    graph = model.graph
    for item in (*graph.input, *graph.output, *graph.initializer, *graph.node):
        item.name = names.get(item.name, item.name)
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    return model


@pytest.fixture(scope="module")
def lasting_workers(plugins):
    """The API's workers last for a module, as they do in triage. Starting them is most of a small test."""
    with contextlib.closing(Workspace()) as workspace, pytest.MonkeyPatch.context() as patch:

        def run(model, options, *, alone=frame.run, **keywords):
            try:
                return alone(model, options, workspace=workspace, **keywords)
            finally:
                workspace.tidy(retire=False)

        patch.setattr(frame, "run", run)
        yield


@pytest.fixture(scope="module")
def simulate(tmp_path_factory, lasting_workers):
    """Searches a model on the simulated engine."""
    path = tmp_path_factory.mktemp("simulated") / "script.json"

    def run(model, script, readable="yes", **options):
        path.write_text(json.dumps(script))
        model = fixtures.parse(model) if isinstance(model, str) else model
        return debug(model, target=f"simulated:script={path},readable={readable}", **options)

    return run
