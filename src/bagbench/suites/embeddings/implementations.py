"""The built-in values of `impl`. Any other value names a user's function."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Implementation:
    is_layer: bool = False  # A layer brings its own tables, and so cannot stand in for one of torch's functions.
    phases: tuple[str, ...] = ("forward", "backward", "step")
    why_no_other_phase: str = ""
    table_share: float = 1.0  # A quantized table takes this share of the bytes that the dtype would.
    fuses_update: bool = False  # A fused update changes the rows that were looked up, without a gradient of the table.
    is_in_torch: bool = True
    is_by_hand: bool = False  # A rival by hand gathers the rows with a general operator, and then adds them up.


def _quantized(bits: int) -> Implementation:
    return Implementation(
        is_layer=True,
        phases=("forward",),
        why_no_other_phase="quantized tables have only a forward phase",
        table_share=bits / 32,
    )


IMPLEMENTATIONS = {
    "eager": Implementation(),
    "compile": Implementation(),
    "fbgemm": Implementation(
        is_layer=True,
        phases=("forward", "step"),
        why_no_other_phase="fbgemm's backward includes the optimizer, so it compares as step",
        fuses_update=True,
        is_in_torch=False,
    ),
    "int8": _quantized(8),
    "int4": _quantized(4),
    "indexing": Implementation(is_by_hand=True),
    "index_select": Implementation(is_by_hand=True),
}


def implementation(name: str) -> Implementation:
    return IMPLEMENTATIONS.get(name, IMPLEMENTATIONS["eager"])
