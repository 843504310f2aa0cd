"""An engine whose every quirk is known: unoptimised ONNX Runtime, and a script of what it does to which tensors.

The script is a JSON file, read at each conversion: a list of {"does": ..., "to": [tensor, ...]}. A quirk acts where
one graph makes all its tensors. Where it has two, the second is made from the first.

wrong       the last tensor is multiplied by `factor`; with `above`, only its elements that are larger
fused       the first tensor does not survive conversion. With a `factor`, the fusion is wrong.
vanishes    a wrong fusion that is undone when the first tensor is read
renamed     the first name survives, and stands for the second tensor
as_output   wrong only where it is an output of the model that nothing reads
in_body     wrong only inside an If or a Loop
flaky       wrong in every other process
stale       wrong once a loaded model has been called with two shapes
stray       what lies in new memory is added to it
unfeedable  it cannot be fed
crash       the process dies at `stage`, convert or run
refused     the converter refuses its op type, unless the script's other tensor is made too
"""

import ctypes
import json
import os
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bisect_debug import CannotExchange, Engine, Refused, Unsupported
from bisect_debug.graph import walk

PAIRS = ("fused", "vanishes", "renamed")


class Simulated(Engine):
    defaults: ClassVar = {"script": "", "readable": "yes"}
    forkable = True

    def __init__(self, options, printed):
        super().__init__(options, printed)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime  # noqa: F401

        self.patchable = self.choice("readable", {"yes": True, "no": False})
        started = Path(self.options["script"]).with_suffix(".started")
        with started.open("ab") as tally:
            tally.write(b".")
            tally.flush()
            self.unlucky = tally.tell() % 2 == 0

    def describe(self):
        return "Simulated 1"

    def convert(self, model, folder):
        proto, script = onnx.load(model), json.loads(Path(self.options["script"]).read_text())
        made = {name: node for node in walk.all_nodes(proto.graph.node) for name in node.output}
        for quirk in script:
            if quirk["does"] == "refused" and quirk["to"][0] in made and not made.keys() & quirk.get("unless", ()):
                raise Unsupported([made[quirk["to"][0]].op_type])
        _crash(proto, script, "convert")
        proto.doc_string = json.dumps(script)
        onnx.save(proto, folder / "converted")
        return folder / "converted"

    def tensors(self, program):
        if not self.patchable:
            return None
        graph, script = _opened(program)[0].graph, _opened(program)[1]
        hidden = {quirk["to"][0] for quirk in _acting(graph, script) if quirk["does"] == "fused"}
        return {name for node in graph.node for name in node.output if name not in hidden}

    def load(self, program, feeds, outputs):
        shapes = set()

        def call(feeds):
            shapes.add(tuple(value.shape for value in feeds.values()))
            return self.called(program, feeds, outputs, resized=len(shapes) > 1)

        return call

    def called(self, program, feeds, outputs, resized):
        model, script = _opened(program)
        script = [{**quirk, "does": "wrong"} if quirk["does"] == "stale" and resized else quirk for quirk in script]
        for quirk in script:
            if quirk["does"] == "unfeedable" and quirk["to"][0] in feeds:
                raise CannotExchange(f"{quirk['to'][0]!r} cannot be fed")
        _crash(model, script, "run")
        alias = {quirk["to"][0]: quirk["to"][1] for quirk in _acting(model.graph, script) if quirk["does"] == "renamed"}
        spoil(model.graph, script, {*feeds, *outputs}, self.unlucky)
        try:
            results = evaluate(
                model, {alias.get(n, n): v for n, v in feeds.items()}, [alias.get(n, n) for n in outputs]
            )
        except Exception as error:
            print(error)
            raise Refused("run") from None
        return dict(zip(outputs, results, strict=True))


def evaluate(model, feeds, outputs):
    """Any tensor can be an output, and any can be fed."""
    import onnxruntime

    graph = model.graph
    for node in graph.node:
        node.output[:] = [f"{name} unused" if name in feeds else name for name in node.output]
    del graph.input[:], graph.output[:]
    for name, value in feeds.items():
        graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(outputs, dict(feeds))


def spoil(graph, script, exposed=frozenset(), unlucky=True, inner=False):
    for body in (body for node in graph.node for body in walk.bodies(node)):
        spoil(body, script, exposed, unlucky, inner=True)
    read = {name for node in graph.node for name in walk.operands(node)}
    for quirk in _acting(graph, script):
        does, name = quirk["does"], quirk["to"][-1]
        strikes = {
            "wrong": True,
            "fused": "factor" in quirk,
            "vanishes": quirk["to"][0] not in exposed,
            "as_output": name not in read and not inner,
            "in_body": inner,
            "flaky": unlucky,
        }
        if does == "stray":
            _follow(graph, name, 1, _new_memory(), -np.inf)
        elif strikes.get(does):
            _follow(graph, name, quirk.get("factor", -2), 0, quirk.get("above", -np.inf))


def _follow(graph, name, factor, offset, above):
    ((index, node),) = ((index, node) for index, node in enumerate(graph.node) if name in node.output)
    right, *numbers, scaled, wrong, hit = (f"{name} {len(graph.node)} {part}" for part in range(7))
    node.output[list(node.output).index(name)] = right
    values = (numpy_helper.from_array(np.array(value, np.float32)) for value in (factor, offset, above))
    new = [helper.make_node("Constant", [], [key], value=value) for key, value in zip(numbers, values, strict=True)]
    new += [
        helper.make_node("Mul", [right, numbers[0]], [scaled]),
        helper.make_node("Add", [scaled, numbers[1]], [wrong]),
        helper.make_node("Greater", [right, numbers[2]], [hit]),
        helper.make_node("Where", [hit, wrong, right], [name]),
    ]
    walk.replace_nodes(graph, [*graph.node[: index + 1], *new, *graph.node[index + 1 :]])


def _acting(graph, script):
    """As in a real converter, two nodes fuse only while the tensor between them is no output."""
    made, outputs = {name for node in graph.node for name in node.output}, {value.name for value in graph.output}
    return [
        quirk
        for quirk in script
        if made.issuperset(quirk["to"]) and not (quirk["does"] in PAIRS and quirk["to"][0] in outputs)
    ]


def _crash(model, script, stage):
    made = {name for node in walk.all_nodes(model.graph.node) for name in node.output}
    if any(quirk["does"] == "crash" and quirk["stage"] == stage and made.issuperset(quirk["to"]) for quirk in script):
        os.abort()


def _opened(program):
    model = onnx.load(program, "protobuf")
    return model, json.loads(model.doc_string)


def _new_memory():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.POINTER(ctypes.c_float)
    block = libc.malloc(256)
    value = block[32]
    libc.free(block)
    return value
