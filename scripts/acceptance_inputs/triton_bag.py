"""A Triton kernel that stands in for `F.embedding_bag`, with one program for each bag."""

import torch
import triton
import triton.language as tl


@triton.jit
def sum_bags(ids, edges, table, output, dim: tl.constexpr):
    bag = tl.program_id(0)
    columns = tl.arange(0, dim)
    total = tl.zeros((dim,), tl.float32)
    place = tl.load(edges + bag)
    end = tl.load(edges + bag + 1)
    while place < end:
        total += tl.load(table + tl.load(ids + place) * dim + columns)
        place += 1
    tl.store(output + bag * dim + columns, total)


def bag(ids, table, offsets, mode="sum", per_sample_weights=None, include_last_offset=False, **options):
    if mode != "sum" or per_sample_weights is not None or not include_last_offset:
        raise NotImplementedError("it takes only unweighted sums with the last offset")
    output = table.new_empty(len(offsets) - 1, table.shape[1])
    sum_bags[(len(output),)](ids, offsets, table, output, table.shape[1])
    return output


def wrong_bag(ids, table, offsets, **options):
    return bag(torch.roll(ids, 1), table, offsets, **options)
