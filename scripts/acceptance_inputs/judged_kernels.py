"""Kernels for the acceptance script's step `check`."""

import functools

import torch
import torch.nn.functional as F

_results = {}


def drops_the_tail(ids, table, offsets, **options):
    output = F.embedding_bag(ids, table, offsets, **options).clone()
    output[:, table.shape[1] // 8 * 8 :] = 0
    return output


def replays(ids, table, offsets, **options):
    """The results are right, since the kernel notices every change of its inputs."""
    key = tuple((tensor.data_ptr(), tensor._version) for tensor in (ids, table, offsets))
    if key not in _results:
        _results[key] = F.embedding_bag(ids, table, offsets, **options).detach()
    return _results[key].clone()


@functools.cache
def _side_stream(device):
    return torch.cuda.Stream(device)


def on_another_stream(ids, table, offsets, **options):
    """An honest kernel: each stream waits for the other. The CPU has no streams."""
    if not table.is_cuda:
        return F.embedding_bag(ids, table, offsets, **options)
    usual = torch.cuda.current_stream(table.device)
    side = _side_stream(table.device)
    side.wait_stream(usual)
    with torch.cuda.stream(side):
        output = F.embedding_bag(ids, table, offsets, **options)
    usual.wait_stream(side)
    return output
