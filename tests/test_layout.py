import ast
import subprocess
import sys
import zipfile

import pytest

import bisect_debug

from .conftest import ROOT

# Each may import only from those before it.
ORDER = [
    *("errors", "arrays", "records", "files", "options", "tolerance", "graph", "search", "engines", "inputs", "report"),
    *("experiment", "verdict", "diagnose", "explain", "evidence", "repair", "run", "api", "triage", "cli"),
    *("__init__", "__main__"),
]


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
def test_a_built_wheel_runs_from_any_folder(tmp_path, saved):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    call = [sys.executable, "-m", "bisect_debug", saved("conv_bias"), "DEBUG", "--repro", "out", "--html", "page.html"]
    done = subprocess.run(call, cwd=tmp_path / "site", env={}, capture_output=True, text=True)
    assert done.returncode == 1 and "fails in a new process" in done.stdout, done.stderr
