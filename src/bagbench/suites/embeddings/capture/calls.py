"""Reads one call of torch.embedding or torch.embedding_bag, and an optimizer, in the words of a sweep."""

from collections.abc import Mapping
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from bagbench.suites.embeddings.capture.journal import Sample, Update

_FUNCTIONS = (F.embedding.__code__, F.embedding_bag.__code__)
_MODULES = (torch.nn.Embedding.forward.__code__, torch.nn.EmbeddingBag.forward.__code__)
_MODES = ("sum", "mean", "max")
_OPTIMIZERS = {
    "SGD": "sgd",
    "Adagrad": "adagrad",
    "RWSAdagrad": "rwsadagrad",
    "RowWiseAdagrad": "rwsadagrad",
    "Adam": "adam",
    "SparseAdam": "adam",
    "AdamW": "adamw",
}
_OPTIMIZER_OPTIONS = ("momentum", "weight_decay", "amsgrad", "foreach")  # Each of these changes the work.


class SeenLookup(NamedTuple):
    table: torch.Tensor
    ids: torch.Tensor
    axes: dict[str, Any]
    offsets: torch.Tensor | None = None

    @property
    def bags(self) -> int:
        if self.offsets is None:
            return 1
        if self.axes["include_last_offset"]:
            return self.offsets.numel() - 1
        return self.offsets.numel()


# `of_embedding` and `of_embedding_bag` take the arguments of torch's functions, by the same names.
def of_embedding(
    weight: Any, indices: Any, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> SeenLookup:
    axes = {
        "op": "embedding",
        "padding_idx": None if padding_idx < 0 else padding_idx,
        "sparse": sparse,
        "scale_grad_by_freq": scale_grad_by_freq,
        "inference": not weight.requires_grad,
    }
    return SeenLookup(weight, indices, axes)


def _kind_of_weights(per_sample_weights: Any) -> str:
    if per_sample_weights is None:
        return "none"
    return "learned" if per_sample_weights.requires_grad else "fixed"


def of_embedding_bag(
    weight: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> SeenLookup:
    kind_of_weights = _kind_of_weights(per_sample_weights)
    is_learned = kind_of_weights == "learned"
    axes = {
        "op": "embedding_bag",
        "mode": _MODES[mode],
        "include_last_offset": include_last_offset,
        "padding_idx": padding_idx,
        "scale_grad_by_freq": scale_grad_by_freq,
        "per_sample_weights": kind_of_weights,
        "sparse": sparse,
        "inference": not weight.requires_grad and not is_learned,
        "frozen": not weight.requires_grad and is_learned,
    }
    return SeenLookup(weight, indices, axes, offsets)


def layout_of(tensor: torch.Tensor) -> str:
    strides = tensor.stride()
    if tensor.is_contiguous():
        return "contiguous"
    if not any(strides):
        return "expanded"
    if strides[-1] == 1:
        return "sliced"
    return "transposed" if 1 in strides else "strided"


def _module_frame(caller: FrameType) -> FrameType | None:
    """Return the frame of the Embedding or EmbeddingBag that made this call, if one did."""
    outer = caller.f_back
    if caller.f_code in _FUNCTIONS and outer and outer.f_code in _MODULES:
        return outer
    return None


def all_axes(lookup: SeenLookup, caller: FrameType) -> dict[str, Any]:
    """torch.nn.functional applies `max_norm` itself, so that is read from its frame."""
    table = lookup.table
    arguments = caller.f_locals if caller.f_code in _FUNCTIONS else {}
    return {
        **lookup.axes,
        "rows": table.shape[0],
        "dim": table.shape[1],
        "max_norm": arguments.get("max_norm"),
        "norm_type": arguments["norm_type"] if arguments.get("max_norm") else 2,
        "dtype": str(table.dtype).removeprefix("torch."),
        "index_dtype": str(lookup.ids.dtype).removeprefix("torch."),
        "table_layout": layout_of(table),
        "threads": torch.get_num_threads() if table.is_cpu else 1,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "api": "module" if _module_frame(caller) else "functional",
        "device": table.device.type,
    }


def sample_of(lookup: SeenLookup, caller: FrameType) -> Sample:
    ids = lookup.ids.cpu().numpy()
    if lookup.offsets is None:
        return Sample(ids, offsets=None, is_2d=False)
    offsets = lookup.offsets.cpu().numpy()
    if not lookup.axes["include_last_offset"]:
        offsets = np.append(offsets, ids.size)
    # 2-D ids arrive here flattened. A module still knows, and otherwise the tensor that they are a view of tells.
    if module := _module_frame(caller):
        is_2d = module.f_locals["offsets"] is None
    else:
        whole = lookup.ids._base
        is_2d = whole is not None and whole.dim() > 1 and bool((np.diff(offsets) == whole.shape[-1]).all())
    return Sample(ids, offsets, is_2d)


def _axis_value_of(optimizer: torch.optim.Optimizer) -> str | None:
    """A subclass counts as the optimizer that it derives from."""
    for base in type(optimizer).__mro__:
        if base.__name__ in _OPTIMIZERS:
            return _OPTIMIZERS[base.__name__]
    return None


def update_of(table: str, optimizer: torch.optim.Optimizer, group: Mapping[str, Any]) -> Update:
    axis_value = _axis_value_of(optimizer)
    options = [option for option in _OPTIMIZER_OPTIONS if group.get(option)]
    if axis_value == "adamw" or (axis_value == "adam" and group.get("decoupled_weight_decay")):
        axis_value = "adamw" if "weight_decay" in options else "adam"  # Without a decay, AdamW does Adam's work.
        options = [option for option in options if option != "weight_decay"]
    is_fused = bool(group.get("fused")) and axis_value != "rwsadagrad"
    return Update(table, type(optimizer).__name__, axis_value, tuple(options), is_fused)
