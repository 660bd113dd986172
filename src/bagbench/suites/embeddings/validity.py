"""Says which combinations of the shared axes are no case at all.

A rule either follows from what an axis means, or names a combination that every supported release of torch rejects.
scripts/check_rules.py holds the latter against a release. Whatever torch accepts is measured and checked.
"""

import math
from collections.abc import Iterator

from bagbench.model.parameters import Parameters
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.tables import Spec, row_count, tables_of

_INT32_MAX = 2**31 - 1


def learns_weights(case: Spec) -> bool:
    return (
        bool(case.get("grad_on_weights"))
        or case.get("per_sample_weights") == "learned"
        or case.get("weighted_pooling") == "learned"
    )


def _overflows_int32(table: Spec) -> bool:
    largest_id = row_count(table) - 1
    largest_offset = table.get("bags", 0) * table.get("bag_size", 0)
    return bool(max(largest_id, largest_offset) > _INT32_MAX)


def rejected_by_torch(case: Spec) -> Iterator[str]:
    modes = case["mode"] if isinstance(case.get("mode"), tuple) else [case.get("mode", "sum")]
    is_weighted = case.get("per_sample_weights", case.get("weighted_pooling", "none")) != "none"
    if "max" in modes and case["sparse"]:
        yield "mode max has no sparse gradient"
    if is_weighted and set(modes) != {"sum"}:
        yield "only mode sum takes weights"
    if case.get("scale_grad_by_freq") and "max" in modes:
        yield "mode max has no scale_grad_by_freq"
    if case.get("scale_grad_by_freq") and case["sparse"] and case["phase"] != "forward" and not case.get("frozen"):
        yield "a sparse gradient has no scale_grad_by_freq"
    if case.get("padding_idx") is not None and not -row_count(case) <= case["padding_idx"] < row_count(case):
        yield "padding_idx lies outside the table"
    if case["sparse"] and case["phase"] == "step" and not case.get("frozen"):
        if case.get("optimizer") == "adamw":
            yield "adamw takes no sparse gradient"
        if case.get("fused"):
            yield "a fused optimizer takes no sparse gradient"


def _about_ids(case: Spec) -> Iterator[str]:
    if case.get("input_2d") and (case["lengths"] != "fixed" or case["empty_bags"]):
        yield "2-D input needs bags of one length"
    if case.get("ids_shape") is not None and math.prod(case["ids_shape"]) != case["lookups"]:
        yield "ids_shape does not hold as many ids as lookups says"
    if case.get("padding_share") is not None and case["padding_idx"] is None:
        yield "padding_share needs a padding_idx"
    if case["hot_ids"] > 1 and not case["hot_share"]:
        yield "hot_ids needs a hot_share"
    if case["hot_ids"] > 1 and any(case["hot_ids"] > row_count(table) for table in tables_of(case)):
        yield "hot_ids is more than the table has rows"
    if case["index_dtype"] == "int32" and any(map(_overflows_int32, tables_of(case))):
        yield "int32 cannot hold the ids or offsets"


def _about_gradients(case: Spec) -> Iterator[str]:
    if case["inference"] and case["phase"] != "forward":
        yield "inference has only a forward phase"
    if case.get("frozen") and (case["inference"] or not learns_weights(case)):
        yield "a frozen table needs learned weights, and without them is inference"
    if case.get("coalesce") and (not case["sparse"] or case.get("frozen")):
        yield "only a sparse gradient can be coalesced"
    if case.get("max_norm") and case["phase"] == "backward" and learns_weights(case):
        yield "max_norm changes the table that the weights' gradient needs, so backward cannot repeat; use step"


def _about_implementation(case: Spec) -> Iterator[str]:
    impl = implementation(case["impl"])
    if case.get("api") == "module" and case["impl"] not in ("eager", "compile"):
        yield "a module calls torch's own function, so it is eager or compiled"
    if case.get("fused") and (case["optimizer"] == "rwsadagrad" or impl.fuses_update):
        yield "fused selects a form of torch's own optimizers, which rwsadagrad and fbgemm do not use"
    needs_torchs_function = case["sparse"] or case.get("max_norm") or case.get("scale_grad_by_freq")
    if impl.is_by_hand and (needs_torchs_function or any(table.get("mode") == "max" for table in tables_of(case))):
        yield "a gather and a sum have no sparse gradient, mode max, max_norm or scale_grad_by_freq"


def reasons(case: Parameters) -> Iterator[str]:
    values = case.to_dict()
    for rules in (rejected_by_torch, _about_ids, _about_gradients, _about_implementation):
        yield from rules(values)
    if case["flush_l2"] and not case.on_cuda:
        yield "flush_l2 applies to CUDA only"
