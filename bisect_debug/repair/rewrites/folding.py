"""Computing ahead what no input reaches."""

from __future__ import annotations

from onnx import numpy_helper

from ..site import Site, require, rewrite


@rewrite("replaced it with the constant that it computes")
def precomputed(site: Site) -> list[str]:
    require(all(map(site.is_constant, site.node.output)))
    return [site.op("Constant", value=numpy_helper.from_array(site.example(name))) for name in site.node.output]
