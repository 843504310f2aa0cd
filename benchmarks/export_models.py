"""Export public models with both of PyTorch's exporters: `python benchmarks/export_models.py FOLDER [NAME ...]`.

Needs torch, transformers and onnxscript, none of which the project depends on.
"""

from __future__ import annotations

import sys
from pathlib import Path

import torch
import transformers

SCRIPT_ONLY = ("t5_encoder", "reranker")


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def main(folder: Path, only: list[str]) -> None:
    load = transformers.AutoModel.from_pretrained
    image, ids = {"pixel_values": torch.randn(2, 3, 224, 224)}, torch.randint(0, 1000, (2, 12))
    text, text_axes = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, {0: "batch", 1: "sequence"}
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained
    models = {
        "resnet50": (lambda: load("microsoft/resnet-50"), image, {0: "batch", 2: "height", 3: "width"}),
        "dinov2": (lambda: load("facebook/dinov2-small"), image, {0: "batch"}),
        "whisper_encoder": (
            lambda: load("openai/whisper-tiny").encoder,
            {"input_features": torch.randn(2, 80, 3000)},
            {0: "batch"},
        ),
        "distilgpt2": (lambda: load("distilbert/distilgpt2", use_cache=False), text, text_axes),
        "t5_encoder": (lambda: transformers.T5EncoderModel.from_pretrained("google-t5/t5-small"), text, text_axes),
        "reranker": (
            lambda: classifier("cross-encoder/ms-marco-MiniLM-L6-v2"),
            {**text, "token_type_ids": torch.zeros_like(ids)},
            text_axes,
        ),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name in only or models:
        make, inputs, axes = models[name]
        model = FirstOutput(make(), list(inputs)).eval()
        for exporter in ("script",) if name in SCRIPT_ONLY else ("script", "dynamo"):
            dynamic = (
                {"dynamic_shapes": (tuple(axes for _ in inputs),)}
                if exporter == "dynamo"
                else {"dynamic_axes": dict.fromkeys(inputs, axes), "opset_version": 17}
            )
            torch.onnx.export(
                model,
                tuple(inputs.values()),
                folder / f"{name}_{exporter}.onnx",
                input_names=list(inputs),
                output_names=["output"],
                dynamo=exporter == "dynamo",
                **dynamic,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
