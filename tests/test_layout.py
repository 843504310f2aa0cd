import ast
import os
import subprocess
import sys

import pytest

import bisect_debug

from .conftest import ROOT
from .test_docs import commands, verdict_of

# Each may import only from those before it.
ORDER = """errors arrays records files options rule tolerance metrics float16 graph search inputs engines report
    experiment verdict diagnose explain evidence repair origin run api triage cli __init__ __main__""".split()  # noqa: SIM905


def imports(path):
    parts = path.relative_to(ROOT / "bisect_debug").with_suffix("").parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == len(parts):
            for name in [node.module] if node.module else [alias.name for alias in node.names]:
                yield parts[0], name.split(".")[0]


def test_imports_point_one_way_and_the_search_knows_no_engine():
    edges = {edge for path in (ROOT / "bisect_debug").rglob("*.py") for edge in imports(path)}
    assert [(user, used) for user, used in edges if ORDER.index(used) >= ORDER.index(user)] == []
    assert {used for user, used in edges if user == "search"} == {"graph"}


def test_every_public_name_is_there_and_documented():
    manual = (ROOT / "docs/api.md").read_text()
    assert [name for name in bisect_debug.__all__ if not getattr(bisect_debug, name) or name not in manual] == []


@pytest.mark.real
def test_a_wheel_installed_elsewhere_runs_the_readmes_commands(tmp_path, saved):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    install = ["--python", tmp_path / "env/bin/python", "install", next(tmp_path.glob("*.whl")), "MNN==3.6.1"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([*pip, *install], check=True, env=environment)
    saved("matmul_column"), saved("matmul_column", "zoo/model.onnx")
    for words in commands((ROOT / "README.md").read_text()):
        call = [tmp_path / "env/bin/bisect-debug", *words]
        done = subprocess.run(call, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == verdict_of(words) and not done.stderr.startswith("error"), (words, done.stderr)
    assert all((tmp_path / name).exists() for name in ("repro/reproduce.py", "page.html", "fixed.onnx"))


def test_only_experiments_call_an_engine_and_the_verdict_needs_no_diagnosis():
    edges = {edge for path in (ROOT / "bisect_debug").rglob("*.py") for edge in imports(path)}
    used = {user: {used for other, used in edges if other == user} for user in ("diagnose", "verdict")}
    assert used["diagnose"].isdisjoint({"engines", "files"}) and "diagnose" not in used["verdict"]
    for path in (ROOT / "bisect_debug/diagnose").glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        assert modules <= {"itertools", "math", "numpy"} and attributes.isdisjoint({"main", "spare", "workspace"}), path


def test_no_code_outside_its_folder_knows_mnn():
    """Texts for people may name it. The registry lists it, it is the default target, and its test folder an input."""
    knowing = set()
    for path in (ROOT / "bisect_debug").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            words = [getattr(node, field, None) for field in ("id", "attr", "name", "module", "value")]
            if any(isinstance(word, str) and " " not in word and "mnn" in word.lower() for word in words):
                knowing.add(path.relative_to(ROOT / "bisect_debug").as_posix())
    outside = {name for name in knowing if not name.startswith("engines/mnn/")}
    assert outside == {"engines/registry.py", "options.py", "inputs/formats.py", "inputs/samples.py"}
