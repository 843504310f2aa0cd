"""The part of an engine's output that explains a failure."""

import re

MAX_LINES, MAX_LINE = 6, 400
_ROUTINE = re.compile(
    r"The device supports|CPU Group|Don't has bizCode|Start to |ONNX Model (ir|opset) version|(in|out)putTensors"
    r"|Converted Success|Check convert result|output: |Check it out|Use While to|The model has subgraphs"
)
_CLOCK = re.compile(r"^\[\d\d:\d\d:\d\d\] \S*:\d+: ")
_SCRATCH = re.compile(r"\S*bisect-debug-\w+[/\\]\S*[/\\]")


def essential(printed: str) -> str:
    """The last lines that are not routine, free of times and scratch paths so that equal failures read the same."""
    lines = (_SCRATCH.sub("", _CLOCK.sub("", line[:MAX_LINE])).strip() for line in printed.splitlines())
    kept = dict.fromkeys(line for line in lines if line and not _ROUTINE.match(line))
    return "\n".join(list(kept)[-MAX_LINES:])
