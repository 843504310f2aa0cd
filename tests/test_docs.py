"""The manual's commands and examples, run as written."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from bisect_debug.triage import baseline, config

from .conftest import ROOT, command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands(text):
    lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
    return list(
        dict.fromkeys(tuple(shlex.split(line, comments=True)[1:]) for line in lines if line.startswith("bisect-"))
    )


def verdict_of(words):
    """`model.onnx` has a fault of MNN's converter, so any other engine is right, and so is a baseline that lists it."""
    target = words[words.index("--target") + 1] if "--target" in words else "mnn"
    return 1 if target.startswith("mnn") and "--baseline" not in words else 0


@pytest.mark.slow
def test_every_command_gives_its_verdict(saved, tmp_path):
    saved("matmul_column"), saved("matmul_column", "zoo/model.onnx")
    calls = commands("".join(page.read_text() for page in PAGES))
    assert len(calls) > 10
    for words in calls:
        done = subprocess.run(command(*words), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == verdict_of(words), (words, done.stdout, done.stderr)
        if "DEBUG" in words and done.returncode:
            assert "Wrong values: MatMul + Add" in done.stdout, (words, done.stdout)
        for flag in {"--fix", "--repro", "--html", "--csv", "--junit", "--markdown"}.intersection(words):
            assert (tmp_path / words[words.index(flag) + 1]).exists(), (words, done.stdout)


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
