"""Writes source for the implementations in `timed/by_hand.py`, with only the steps that the case takes."""

from bagbench.suites.embeddings.reproducers.source import Lines
from bagbench.suites.embeddings.tables import Spec, row_count


def _gathered(case: Spec) -> str:
    if case["impl"] == "indexing":
        return "table[ids]"
    return "table.index_select(0, ids.flatten()).view(*ids.shape, table.shape[1])"


def embedding_by_hand(case: Spec) -> tuple[Lines, str]:
    """Return some statements, and the expression of the output."""
    if case["padding_idx"] is None:
        return [], _gathered(case)
    padding = case["padding_idx"] % row_count(case)
    return [f"rows = {_gathered(case)}"], f"torch.where((ids == {padding})[..., None], rows.detach(), rows)"


def _sums_of_2d_ids(case: Spec) -> tuple[Lines, Lines]:
    """Return the statements that sum each bag, and those that turn the sums into means."""
    count = case["bag_size"] if case["padding_idx"] is None else "counted.sum(1).clamp(min=1)"
    return ["output = rows.sum(1)"], [f"output = output / {count}"]


def _sums_by_offsets(case: Spec, has_last_offset: bool) -> tuple[Lines, Lines]:
    """Return the statements that sum each bag, and those that turn the sums into means."""
    edges = "offsets" if has_last_offset else "F.pad(offsets, (0, 1), value=len(ids))"
    summing = [
        f"sizes = {edges}.diff().long()",
        "bags = torch.repeat_interleave(sizes, output_size=len(ids))",
        "output = rows.new_zeros(len(sizes), table.shape[1]).index_add_(0, bags, rows)",
    ]
    averaging = []
    if case.get("padding_idx") is not None:
        averaging.append("sizes = torch.zeros_like(sizes).index_add_(0, bags, counted[:, 0].long())")
    averaging.append("output = output / sizes.clamp(min=1)[:, None]")
    return summing, averaging


def bags_by_hand(case: Spec, is_weighted: bool, has_last_offset: bool) -> tuple[Lines, str]:
    """Return some statements, and the expression of the output."""
    is_16_bit = case["dtype"] in ("float16", "bfloat16")
    lines = [f"rows = {_gathered(case)}.float()" if is_16_bit else f"rows = {_gathered(case)}"]
    if is_weighted:
        lines.append("rows = rows * weights[..., None]")
    if case.get("padding_idx") is not None:
        lines.append(f"counted = (ids != {case['padding_idx'] % row_count(case)})[..., None]")
        lines.append("rows = rows * counted")
    summing, averaging = _sums_of_2d_ids(case) if case.get("input_2d") else _sums_by_offsets(case, has_last_offset)
    lines += summing
    # A layer may have a mode for each table, which its script holds in `mode`. No such case has mode max.
    if isinstance(case.get("mode"), tuple):
        lines += ['if mode == "mean":', *(f"    {line}" for line in averaging)]
    elif case.get("mode") == "mean":
        lines += averaging
    return lines, "output.to(table.dtype)" if is_16_bit else "output"
