"""Ops that ONNX itself defines by a function of simpler ones."""

from __future__ import annotations

from typing import Any

from onnx import FunctionProto, TypeProto

from ...graph import walk
from ...graph.bodies import function_body
from ...graph.cut import declare
from ..site import Site, require, rewrite
from .defaults import schema_of

# Their definitions overflow at large values, or cancel at a large mean.
UNSTABLE = ("GroupNormalization", "LayerNormalization", "MeanVarianceNormalization", "ReduceLogSumExp", "Softplus")


@rewrite("replaced it with its definition from the ONNX specification")
def specification_body(site: Site) -> list[str]:
    node = site.node
    schema: Any = schema_of(site)  # its stub lacks the function members
    fixed = [version for version in schema.function_opset_versions if version <= site.opset]
    typed = [version for version in schema.context_dependent_function_opset_versions if version <= site.opset]
    require((fixed or typed) and not walk.bodies(node) and node.op_type not in UNSTABLE)
    if fixed:
        text = schema.get_function_with_opset_version(max(fixed))
    else:
        types = [declare(name, site.example(name)).type if name else TypeProto() for name in node.input]
        text = schema.get_context_dependent_function_with_opset_version(
            max(typed), node.SerializeToString(), [kind.SerializeToString() for kind in types]
        )
    function = FunctionProto.FromString(text)
    function.attribute_proto.extend(
        item.default_value for item in schema.attributes.values() if item.default_value.type
    )
    body = function_body(function, node)
    require(body.node and not any(walk.bodies(inner) for inner in body.node))
    names = {"": "", **dict(zip(function.input, node.input, strict=False))}
    for inner in body.node:
        if inner.op_type == "CastLike":  # few engines have it, and here the type is known
            like = names[inner.input[1]]
            dtype = site.example(like if like in node.input else node.input[0]).dtype
            names[inner.output[0]] = site.cast(names[inner.input[0]], dtype)
            continue
        inner.name = site.new_name(inner.op_type)
        names.update((name, f"{inner.name}_{i}") for i, name in enumerate(inner.output) if name)
        inner.input[:], inner.output[:] = [names[name] for name in inner.input], [names[name] for name in inner.output]
        site.nodes.append(inner)
    return [names.get(name, "") for name in function.output[: len(node.output)]]
