"""A small training loop to capture: train.py DEVICE [ROWS [fused]]"""

import sys

import torch

device = sys.argv[1]
rows = int(sys.argv[2]) if sys.argv[2:] else 10_000
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.EmbeddingBag(rows, 64), torch.nn.Linear(64, 1)).to(device)
optimizer = torch.optim.Adam(model.parameters(), fused=True if "fused" in sys.argv[3:] else None)
for _ in range(10):
    optimizer.zero_grad()
    model(torch.randint(rows, (256, 8), device=device)).sum().backward()
    optimizer.step()
