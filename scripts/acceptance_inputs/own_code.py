"""A user's benchmark, and a user's kernel that wastes memory."""

import torch
import torch.nn.functional as F

import bagbench


@bagbench.benchmark(side_stream=False)
def gather(case):
    device = case["device"]
    table = torch.randn(100_000, 128, device=device)
    ids = torch.randint(len(table), (4096 if device == "cpu" else 2**20,), device=device)
    if device == "cpu" or not case["side_stream"]:
        return lambda: table[ids]
    stream = torch.cuda.Stream(device)
    torch.cuda.synchronize(device)

    def on_side_stream():
        with torch.cuda.stream(stream):
            return table[ids]

    return on_side_stream


def wasteful_bag(ids, table, *rest, **options):
    scratch = torch.empty_like(table)
    output = F.embedding_bag(ids, table, *rest, **options)
    del scratch
    return output
