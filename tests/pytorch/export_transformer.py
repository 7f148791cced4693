"""Writes a TorchScript transformer with seeded random weights: export_transformer.py FILE"""

import sys

import torch  # type: ignore[import-not-found, unused-ignore]

WIDTH = 512

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(WIDTH, nhead=8, batch_first=True)
model = torch.nn.Sequential(
    torch.nn.Embedding(1000, WIDTH),
    torch.nn.TransformerEncoder(layer, num_layers=6),
    torch.nn.Linear(WIDTH, 16),
)
torch.jit.script(model.eval()).save(sys.argv[1])
