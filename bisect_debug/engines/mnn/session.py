"""MNN's Session API, which settles every shape before it runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np


def open_session(
    mnn: "Any", path: str, config: "Mapping[str, Any]", hints: "Mapping[int, int]", names: "Sequence[str]"
) -> "Callable[..., Any]":
    """Gives a function from `expr` variables by name to a list of arrays, which is empty if the run fails."""
    interpreter = mnn.Interpreter(path)
    interpreter.setExternalFile(path + ".weight")
    for hint in hints.items():
        interpreter.setSessionHint(*hint)
    session = interpreter.createSession({**config, "saveTensors": tuple(names)})

    def call(variables: "Mapping[str, Any]") -> "list[Any]":
        slots = interpreter.getSessionInputAll(session)
        for name in slots.keys() & variables.keys():
            interpreter.resizeTensor(slots[name], tuple(variables[name].shape))
        interpreter.resizeSession(session)
        for name in slots.keys() & variables.keys():
            if variables[name].size:
                slots[name].copyFrom(mnn.Tensor(variables[name], mnn.Tensor_DimensionType_Caffe))
        if interpreter.runSession(session):
            return []
        results = []
        for name in names:
            tensor = interpreter.getSessionOutput(session, name)
            tensor.copyToHostTensor(plain := mnn.Tensor(tensor, tensor.getDimensionType()))
            results.append(np.array(plain.getNumpyData()) if all(tensor.getShape()) else np.zeros(tensor.getShape()))
        return results

    return call
