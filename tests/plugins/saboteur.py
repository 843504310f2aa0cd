"""ONNX Runtime with a fault that a test chooses: real engines have no hang or coin-toss to order."""

import contextlib
import os
import time
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx

from bisect_debug.engines.ort import OnnxRuntime
from bisect_debug.graph import walk


class Saboteur(OnnxRuntime):
    """`op` is the op type that goes wrong. With `counter`, a folder, only every other process is affected."""

    defaults: ClassVar = {
        **OnnxRuntime.defaults,
        "optimize": "none",
        "op": "Atan",
        "does": "1.5",
        "counter": "",
        "flag": "",
    }

    def __init__(self, options, printed):
        super().__init__(options, printed)
        self.faithful, self.affected = False, True
        if counter := self.options["counter"]:
            number = len(os.listdir(counter))
            Path(counter, str(os.getpid())).touch()
            self.affected = number % 2 == 1

    def load(self, program, feeds, outputs):
        model = onnx.load(program)
        holders = [model.graph, *model.functions]
        holders += [body for holder in holders for node in walk.all_nodes(holder.node) for body in walk.bodies(node)]
        for holder in reversed(holders):
            walk.replace_nodes(holder, [new for node in holder.node for new in self.spoiled(node)])
        onnx.save(model, spoiled := Path("spoiled.onnx"))
        return super().load(spoiled, feeds, outputs)

    def spoiled(self, node):
        if self.options["op"] not in (node.op_type, "*") or not self.affected:
            return [node]
        if self.options["does"] == "hang":
            Path("hanging").touch()
            time.sleep(3600)
        if self.options["does"] == "eat":
            hoard = [b"!" * (256 << 20) for _ in range(12)]
            time.sleep(len(hoard) * 300)
        if self.options["does"] == "raise":
            raise RuntimeError("the saboteur's complaint")
        if self.options["does"] in ("doze", "stall"):
            self.wait()
            return [node]
        if self.options["does"] == "die":
            print("the saboteur's last words")
            os.abort()
        name = node.output[0]
        node.output[0] = f"{name}!"
        factor = onnx.numpy_helper.from_array(np.array(self.options["does"], np.float32))
        make = onnx.helper.make_node
        return [node, make("Constant", [], [f"{name}*"], value=factor), make("Mul", [f"{name}!", f"{name}*"], [name])]

    def wait(self):
        """`doze` lasts as long as the file `flag` does; `stall` is a hang that only the first run meets."""
        flag = Path(self.options["flag"])
        if self.options["does"] == "stall":
            with contextlib.suppress(FileNotFoundError):
                flag.unlink()
                time.sleep(3600)
        Path("dozing").touch()
        while flag.exists():
            time.sleep(0.01)
