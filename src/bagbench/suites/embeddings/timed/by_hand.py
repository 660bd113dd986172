"""The rivals that people write by hand: gather the rows with a general operator, and then add them up."""

from typing import Any

import torch
import torch.nn.functional as F


def _gathered(ids: torch.Tensor, table: torch.Tensor, selects: bool) -> torch.Tensor:
    return table.index_select(0, ids.flatten()).view(*ids.shape, table.shape[1]) if selects else table[ids]


def embedding_by_hand(
    selects: bool, ids: torch.Tensor, table: torch.Tensor, padding_idx: int | None = None, sparse: bool = False
) -> torch.Tensor:
    rows = _gathered(ids, table, selects)
    return (
        rows if padding_idx is None else torch.where((ids == padding_idx % len(table))[..., None], rows.detach(), rows)
    )


def bags_by_hand(selects: bool, ids: torch.Tensor, table: torch.Tensor, offsets: Any, mode: str, **options: Any) -> Any:
    # Like torch's own, the sums of 16-bit rows are made in float32.
    rows = _gathered(ids, table, selects).to(torch.promote_types(table.dtype, torch.float32))
    weights = options.get("per_sample_weights")
    padding = options.get("padding_idx")
    counted = None
    if weights is not None:
        rows = rows * weights[..., None]
    if padding is not None:
        counted = (ids != padding % len(table))[..., None]
        rows = rows * counted
    if offsets is None:
        sums = rows.sum(1)
        if mode == "mean":
            sums = sums / (ids.shape[1] if counted is None else counted.sum(1).clamp(min=1))
        return sums.to(table.dtype)
    lengths = (offsets if options["include_last_offset"] else F.pad(offsets, (0, 1), value=len(ids))).diff().long()
    bags = torch.repeat_interleave(lengths, output_size=len(ids))
    sums = rows.new_zeros(len(lengths), table.shape[1]).index_add_(0, bags, rows)
    if mode == "mean":
        if counted is not None:
            lengths = torch.zeros_like(lengths).index_add_(0, bags, counted[:, 0].long())
        sums = sums / lengths.clamp(min=1)[:, None]
    return sums.to(table.dtype)
