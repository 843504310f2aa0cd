"""Export four public models with both of PyTorch's exporters: `python benchmarks/export_models.py FOLDER`.

Needs torch, transformers and onnxscript, none of which the project depends on.
"""

from __future__ import annotations

import sys
from pathlib import Path

import torch
import transformers


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def main(folder: Path) -> None:
    load = transformers.AutoModel.from_pretrained
    image, ids = {"pixel_values": torch.randn(2, 3, 224, 224)}, torch.randint(0, 1000, (2, 12))
    models = {
        "resnet50": (lambda: load("microsoft/resnet-50"), image, {0: "batch", 2: "height", 3: "width"}),
        "dinov2": (lambda: load("facebook/dinov2-small"), image, {0: "batch"}),
        "whisper_encoder": (
            lambda: load("openai/whisper-tiny").encoder,
            {"input_features": torch.randn(2, 80, 3000)},
            {0: "batch"},
        ),
        "distilgpt2": (
            lambda: load("distilbert/distilgpt2", use_cache=False),
            {"input_ids": ids, "attention_mask": torch.ones_like(ids)},
            {0: "batch", 1: "sequence"},
        ),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (make, inputs, axes) in models.items():
        model = FirstOutput(make(), list(inputs)).eval()
        for exporter in ("script", "dynamo"):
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
    main(Path(sys.argv[1]))
