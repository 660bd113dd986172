import argparse

import torch

from .model import make

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=5)
model = make()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(parser.parse_args().steps):
    optimizer.zero_grad()
    model(torch.randint(1000, (32, 4))).sum().backward()
    optimizer.step()
print("trained")
