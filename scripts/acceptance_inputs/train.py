"""A small training loop to capture: train.py DEVICE"""

import sys

import torch

device = sys.argv[1]
model = torch.nn.Sequential(torch.nn.EmbeddingBag(10_000, 64), torch.nn.Linear(64, 1)).to(device)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    optimizer.zero_grad()
    model(torch.randint(10_000, (256, 8), device=device)).sum().backward()
    optimizer.step()
