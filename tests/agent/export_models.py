"""Writes the programs' models, with seeded random weights: export_models.py FOLDER"""

import sys
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

WIDTH, HEADS, LAYERS = 768, 12, 6


class Layer(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """An encoder's layer. The export of PyTorch's own would fix the length."""

    def __init__(self) -> None:
        super().__init__()
        self.projections = torch.nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = torch.nn.Linear(WIDTH, WIDTH)
        self.first_norm, self.second_norm = torch.nn.LayerNorm(WIDTH), torch.nn.LayerNorm(WIDTH)
        self.feed = torch.nn.Sequential(
            torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.GELU(), torch.nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Any) -> Any:
        split = self.projections(x).reshape(x.shape[0], x.shape[1], 3, HEADS, WIDTH // HEADS)
        query, key, value = split.permute(2, 0, 3, 1, 4)
        attended = torch.softmax(query @ key.transpose(2, 3) / 8, -1) @ value
        x = self.first_norm(x + self.merge(attended.transpose(1, 2).reshape(x.shape)))
        return self.second_norm(x + self.feed(x))


class Fixed(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """It has fixed shapes, as a CUDA graph needs. Einsum takes scratch without naming a stream."""

    def __init__(self) -> None:
        super().__init__()
        self.widen, self.narrow = torch.nn.Linear(1024, 4096), torch.nn.Linear(4096, 1024)
        self.mix = torch.nn.Parameter(torch.randn(64, 64) / 8)

    def forward(self, x: Any) -> Any:
        wide = torch.relu(self.widen(x)).reshape(256, 64, 64)
        return self.narrow(torch.einsum("bij,ik->kjb", wide, self.mix).reshape(256, 4096))


def main(folder: Path) -> None:
    torch.manual_seed(0)
    layers = [Layer() for _ in range(LAYERS)]
    encoder = torch.nn.Sequential(torch.nn.Embedding(1000, WIDTH), *layers, torch.nn.Linear(WIDTH, 4)).eval()
    words = (torch.zeros(2, 8, dtype=torch.long),)
    ragged = {"words": {0: "batch", 1: "length"}}
    torch.onnx.export(
        encoder, words, str(folder / "encoder.onnx"), input_names=["words"], dynamic_axes=ragged, dynamo=False
    )
    torch.jit.trace(encoder, words).save(str(folder / "encoder.pt"))
    x = (torch.zeros(256, 1024),)
    torch.onnx.export(
        Fixed().eval(), x, str(folder / "fixed.onnx"), input_names=["x"], output_names=["y"], dynamo=False
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
