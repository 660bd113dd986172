"""The kernels of tuned.c, for contiguous float32 tables whose dim 8 divides, with int64 ids and mode sum."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import torch

AHEAD = 16
POINTER = ctypes.c_void_p
COUNT = ctypes.c_int64


@functools.cache
def compiled(dim, streams, ahead=AHEAD):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tuned.so")
        macros = f"-DDIM={dim}", f"-DAHEAD={ahead}", f"-DSTREAMS={int(streams)}"
        flags = "-O3", "-march=native", "-shared", "-fPIC", "-o", path
        subprocess.run([os.environ.get("CC", "cc"), *macros, *flags, Path(__file__).with_suffix(".c")], check=True)
        library = ctypes.PyDLL(str(path))
    library.gather.argtypes = POINTER, POINTER, COUNT, POINTER
    library.sum_bags.argtypes = POINTER, POINTER, COUNT, POINTER, COUNT, POINTER
    library.dense_gradient.argtypes = POINTER, POINTER, COUNT, COUNT, POINTER
    return library


def _sum_bags(ids, table, offsets, streams, ahead=AHEAD):
    bags = offsets.numel()
    dim = table.shape[1]
    output = torch.empty(bags, dim)
    pointers = table.data_ptr(), ids.data_ptr(), ids.numel(), offsets.data_ptr(), bags, output.data_ptr()
    compiled(dim, streams, ahead).sum_bags(*pointers)
    return output


def bag(ids, table, offsets, **options):
    return _sum_bags(ids, table, offsets, False)


def bag_far_ahead(ids, table, offsets, **options):
    return _sum_bags(ids, table, offsets, False, 3 * AHEAD)


def bag_by_fours(ids, table, offsets, **options):
    return _sum_bags(ids, table, offsets, True)


def _gather(ids, table, streams):
    dim = table.shape[1]
    output = torch.empty(ids.numel(), dim)
    compiled(dim, streams).gather(table.data_ptr(), ids.data_ptr(), ids.numel(), output.data_ptr())
    return output


def rows(ids, table):
    return _gather(ids, table, False)


def streamed_rows(ids, table):
    return _gather(ids, table, True)


class _Trained(torch.autograd.Function):
    @staticmethod
    def forward(context, ids, table):
        context.save_for_backward(ids)
        context.shape = table.shape
        return _gather(ids, table, False)

    @staticmethod
    def backward(context, grad_output):
        (ids,) = context.saved_tensors
        row_count, dim = context.shape
        gradient = torch.empty(row_count, dim)
        grad_output = grad_output.contiguous()
        arguments = grad_output.data_ptr(), ids.data_ptr(), ids.numel(), row_count, gradient.data_ptr()
        compiled(dim, True).dense_gradient(*arguments)
        return None, gradient


def trained_rows(ids, table):
    return _Trained.apply(ids, table)
