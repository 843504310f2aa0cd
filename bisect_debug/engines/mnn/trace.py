"""What MNN's converter did, from what `--dumpPass` prints and from the file."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from ..protocol import Trace
from . import file

IMPORTER = "OnnxExtraManager"  # it rewrites the ops that have no direct counterpart
# They change nearly every model, in ways that the others depend on.
ROUTINE = (IMPORTER, "ConstantFolding", "AddTensorFormatConverter", "RemoveCopy", "RemoveUnusefulOp", "FuseDupOp")
PLUMBING = ("Input", "Const", "ConvertTensor")
# Geometry turns these into copies of regions, so they have no kernel of their own.
MOVING = """BroadcastTo Concat DepthToSpace Fill Gather GatherElements GatherND GatherV2 Padding Permute Reshape
    ReverseSequence ScatterElements ScatterNd Slice SliceTf SpaceToDepth StridedSlice Tile Transpose"""
UUID = rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# MNN's OpType, in order from each number. A dash stands for one that ONNX models do not become.
OP_TYPES = {
    0: """- - ArgMax - InstanceNorm BatchToSpaceND - BinaryOp - Cast Concat Const Convolution ConvolutionDepthwise - - -
    Deconvolution DeconvolutionDepthwise - - - Eltwise ELU Unique - ExpandDims Fill Flatten Im2Col Gather GatherV2 - -
    Input Interp - LRN LSTM MatMul - - NonMaxSuppressionV2 Normalize Pack Padding Permute Pooling - PReLU - - - - - - -
    - - - - - - - - Range Rank - Reduction ReLU ReLU6 - - Reshape Resize RNN ROIPooling Scale Selu - Shape Sigmoid Size
    Slice SliceTf Softmax SpaceToBatchND - Col2Im - Squeeze StridedSlice CastLike - - TanH - Threshold Tile TopKV2
    Transpose UnaryOp Unpack Where Moments RNNSequenceGRU BatchMatMul Unsqueeze - DepthToSpace SpaceToDepth
    ReverseSequence Pooling3D Convolution3D MatrixBandPart GatherND - - ScatterNd OneHot BroadcastTo - Interp3D""",
    128: "Raster ConvertTensor ArgMin",
    143: "ROIAlign - - - EyeLike CumSum Det CumProd ScatterElements GatherElements - - DynamicQuant Stft",
    257: "Select",
    513: "ConvInt8 Int8ToFloat DepthwiseConvInt8 - FloatToInt8 EltwiseInt8",
    600: "While If - LayerNorm GridSample",
}
NAMES = {n: name for first, text in OP_TYPES.items() for n, name in enumerate(text.split(), first) if name != "-"}


def read(printed: str, program: Path) -> Trace:
    fired = [
        merge or other for merge, other in re.findall(r"Merge::(\w+) changed node|PostConvert::(\w+): ops", printed)
    ]
    with file.opened(program) as net:
        ops = list(_on_the_data_path(net))
        ops = [(kind, op) for kind, op in ops if NAMES.get(kind) not in PLUMBING]
        kinds = [NAMES.get(kind, f"op {kind}") for kind, _ in ops]
        keeps_operands = (
            len(ops) == 1
            and "ConstantFolding" not in fired
            and (IMPORTER not in fired or len(net.items(ops[0][1], file.OP_INPUTS)) > 1)
        )
    stage = "" if not keeps_operands else "geometry" if kinds[0] in MOVING.split() else "kernel"
    digest = hashlib.sha256(re.sub(UUID, b"", program.read_bytes())).hexdigest()
    return Trace([name for name in fired if name not in ROUTINE], kinds, stage, digest)


def _on_the_data_path(net: file.Buffer) -> Iterator[tuple[int, int]]:
    """The type and table of each op of the main graph, except those that compute with shapes and constants alone."""
    data = set[int]()
    for graph, op, _ in net.ops():
        kind = net.scalar(op, file.OP_TYPE)
        reads_data = NAMES.get(kind) not in ("Shape", "Rank", "Size") and not data.isdisjoint(
            net.integers(op, file.OP_INPUTS)
        )
        if not graph and (reads_data or NAMES.get(kind) == "Input"):
            data.update(net.integers(op, file.OP_OUTPUTS))
            yield kind, op


def stage_of(printed: str) -> str:
    """The importer's rewrites begin with one line and end with another."""
    marks = re.findall(r"\[DumpPass\] (Running ExtraPass|ExtraPass::|Running MergePass|PostConvert)", printed)
    return "import" if marks[-1:] == ["Running ExtraPass"] else ""
