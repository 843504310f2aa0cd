"""The manual's commands and examples, run as written."""

import json
import re
import shlex
import subprocess
import sys

from bisect_debug.triage import baseline, config

from .conftest import ROOT, command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_every_command_gives_a_verdict(saved, tmp_path):
    saved("matmul_column"), saved("matmul_column", "zoo/model.onnx")
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("bisect-debug")]
    assert len(lines) > 10
    for words in dict.fromkeys(tuple(shlex.split(line, comments=True)[1:]) for line in lines):
        done = subprocess.run(command(*words), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode in (0, 1) and "error" not in done.stderr, (words, done.stderr)


def test_every_python_example_runs(saved, tmp_path):
    saved("healthy_decoys")
    for block in blocks("python"):
        calls = "".join(f"{name}()\n" for name in re.findall(r"^def (test_\w+)", block, re.MULTILINE))
        assert subprocess.run([sys.executable, "-c", block + calls], cwd=tmp_path).returncode == 0, block


def test_the_example_config_and_baseline_are_valid(tmp_path):
    (settings,) = (block for block in blocks("toml") if "[models." in block)
    (tmp_path / "zoo.toml").write_text(settings)
    assert len(config.configured([], tmp_path / "zoo.toml")[1]) == 3
    (known,) = blocks("json")
    (tmp_path / "base.json").write_text(known)
    assert baseline.read(tmp_path / "base.json").keys() == json.loads(known)["models"].keys()


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []
