"""ONNX's own node tests through the API: no traceback, no hang, and no match where MNN's output is wrong.

`python -m benchmarks.node_tests [--every N] [--log FILE]`
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import bisect_debug

HANG_SECONDS = 120


def as_value(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def differs(expected, actual) -> bool:
    """Written apart from the product's rule: 1% of the largest finite value, and exact for all but floats."""
    if expected.shape != actual.shape:
        return True
    if "float" not in expected.dtype.name:
        return not np.array_equal(expected, actual != 0 if expected.dtype == bool else actual)
    right = expected.astype(np.float64)
    allowed = 0.01 * np.abs(right[np.isfinite(right)]).max(initial=0) + 1e-6
    return not np.allclose(actual.astype(np.float64), right, rtol=0, atol=allowed, equal_nan=True)


def run_case(case) -> dict:
    name, model, inputs, outputs = case
    row = {"name": name, "reference": "ort"}
    feeds = {value.name: as_value(item) for value, item in zip(model.graph.input, inputs, strict=False)}
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "tensors.npz")
        try:
            for row["reference"] in ("ort", "onnx"):
                report = bisect_debug.debug(model, inputs=feeds, reference=row["reference"], save_tensors=saved)
                if report.verdict != "error":
                    break
        except Exception:
            return {**row, "outcome": "traceback", "detail": traceback.format_exc()}
        row.update(seconds=report.seconds, detail=report.error, outcome=report.verdict)
        if report.findings:
            finding = report.findings[0]
            row["outcome"] = finding.kind if finding.proven else "diverged, not proven"
            row["detail"] = f"{finding.op_types} {finding.proof[-1:]}"
        if report.verdict == "match" and any("frozen" in note for note in report.notes):
            row["outcome"] = "match, random ops frozen"
        elif report.verdict == "match" and saved.exists():
            tensors = np.load(saved)
            pairs = zip(model.graph.output, map(as_value, outputs), strict=False)
            if any(differs(expected, tensors[f"{value.name}.target"]) for value, expected in pairs):
                row["outcome"] = "false match"
    return {**row, "outcome": "hang"} if report.seconds > HANG_SECONDS else row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="run only every Nth case")
    parser.add_argument("--only", default="", help="run only cases whose name holds this")
    parser.add_argument("--log", type=Path, help="write one line of JSON a case")
    arguments = parser.parse_args()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [(case.name, case.model, *case.data_sets[0]) for case in collect_testcases(None)]
    cases = [case for case in cases[:: arguments.every] if arguments.only in case[0]]
    counts: Counter[str] = Counter()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for row in pool.map(run_case, cases):
            counts[row["outcome"]] += 1
            counts["judged by onnx's evaluator"] += row["reference"] == "onnx" and row["outcome"] != "error"
            if arguments.log:
                with arguments.log.open("a") as log:
                    print(json.dumps(row), file=log)
            if row["outcome"] in ("traceback", "hang", "false match"):
                print(row["name"], row["outcome"], row["detail"], flush=True)
    print(f"{len(cases)} cases", *(f"{count:6} {outcome}" for outcome, count in counts.most_common()), sep="\n")
    return int(any(counts[outcome] for outcome in ("traceback", "hang", "false match")))


if __name__ == "__main__":
    sys.exit(main())
