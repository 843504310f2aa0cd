"""OpenCV's dnn module."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..arrays import Values, type_text
from ..errors import CannotCheck
from .protocol import HALF_ROUNDING, CannotExchange, Engine, Refused, Script, Unsupported

SCRIPT = """\
own_engine = [getattr(cv2.dnn, name) for name in ("ENGINE_OPENCV", "ENGINE_NEW") if hasattr(cv2.dnn, name)][:1]
net = cv2.dnn.readNetFromONNX(MODEL, *own_engine)
{settings}for name, value in feeds.items():
    net.setInput(cv2.Mat(value, wrap_channels=False), name)
return net.forward(names)"""


class OpenCv(Engine):
    defaults: ClassVar[Mapping[str, str]] = {"precision": "f32", "threads": "0", "device": "cpu"}

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        import cv2

        self.cv2, dnn = cv2, cv2.dnn
        half = self.choice("precision", {"f32": "", "f16": "_FP16"})
        self.rounding = HALF_ROUNDING if half else 0.0
        backends = {"cpu": dnn.DNN_BACKEND_OPENCV, "opencl": dnn.DNN_BACKEND_OPENCV, "cuda": dnn.DNN_BACKEND_CUDA}
        self.backend = self.choice("device", backends)
        self.target = getattr(dnn, f"DNN_TARGET_{self.options['device'].upper()}{half}")
        if self.target not in dnn.getAvailableTargets(self.backend):
            raise CannotCheck(
                f"This build of OpenCV has no {self.options['precision']} on {self.options['device']}, "
                "and would run in f32 on the CPU instead. Install a build that has it."
            )
        if threads := self.number("threads"):
            cv2.setNumThreads(threads)

    def describe(self) -> str:
        return f"OpenCV {self.cv2.__version__}"

    def script(self, feeds: Values, expected: Values) -> Script:
        settings = f"cv2.setNumThreads({self.number('threads')})\n" * bool(self.number("threads"))
        if self.target != self.cv2.dnn.DNN_TARGET_CPU:
            settings += f"net.setPreferableBackend({self.backend})\nnet.setPreferableTarget({self.target})\n"
        return Script("import cv2", SCRIPT.format(settings=settings))

    def run(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Values:
        dnn = self.cv2.dnn
        # OpenCV 5 can hand a model to ONNX Runtime, which would then be compared with itself.
        pinned = [getattr(dnn, name) for name in ("ENGINE_OPENCV", "ENGINE_NEW") if hasattr(dnn, name)][:1]
        try:
            net = dnn.readNetFromONNX(str(program), *pinned)
        except self.cv2.error as error:
            print(error)
            raise Refused("load") from None
        if missing := re.search(r"Unsupported operations:((?:\n\t\w+)+)", self.printed()):  # only a warning so far
            raise Unsupported(missing[1].split())
        if self.target != dnn.DNN_TARGET_CPU:
            net.setPreferableBackend(self.backend)
            net.setPreferableTarget(self.target)
        for name, value in feeds.items():
            if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
                raise CannotExchange(f"OpenCV cannot be fed {name!r}, which is a {type_text(value)}")
            # Without this, the last axis of a three-axis array is taken for an image's channels.
            net.setInput(self.cv2.Mat(np.asarray(value, order="C"), wrap_channels=False), name)
        results = net.forward(list(outputs))
        if self.target != dnn.DNN_TARGET_CPU and re.search("switching to CPU|not supported", self.printed()):
            raise CannotCheck(
                f"OpenCV ran this model on the CPU, not on {self.options['device']}, so that was not judged."
            )
        return {name: np.array(result) for name, result in zip(outputs, results, strict=True)}
