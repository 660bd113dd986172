"""The faults of torch's that docs/releases.md lists. A case that shows one is failed, but blames no kernel."""

import re

from bagbench.suites.embeddings.tables import Spec, tables_of

_LONGEST_FLOAT16_MEAN = 65_504  # The largest float16 number, beyond which the bag's length becomes infinite.


def known_fault(case: Spec, reason: str) -> str | None:
    """Name the fault that fits the case and the reason for which it failed, if one does."""
    if "bags" in case and case.get("scale_grad_by_freq") and re.search("gradient|updated|Ada", reason):
        return "embedding_bag's scale_grad_by_freq divides rows by other rows' counts"
    if case.get("input_2d") and case["include_last_offset"]:
        return "2-D ids with include_last_offset lose their last bag"
    if case.get("frozen") and "isDifferentiableType" in reason:
        return "a frozen table with learned weights fails an internal assert"
    if case["sparse"] and case.get("table_layout", "contiguous") != "contiguous" and "view of a leaf" in reason:
        return "a sparse update of a table that is not contiguous raises an error"
    if case.get("ids_shape") == () and case["sparse"] and "too many indices" in reason:
        return "the sparse gradient of a single id without dimensions raises an error beside a padding_idx"
    if case.get("fused") and re.search("updated|Ada", reason):
        if case.get("table_layout") in ("sliced", "strided"):
            return "a fused optimizer takes a view of a wider table for a contiguous one"
        if case["optimizer"] == "sgd" and case["dtype"] in ("float16", "bfloat16") and case["device"] == "cpu":
            return "fused SGD on the CPU leaves most values of a 16-bit table as they were"
    if case["dtype"] != "float16":
        return None
    if case.get("optimizer") == "adam" and case["sparse"] and "NaN" in reason:
        return "SparseAdam overflows in float16"
    for table in tables_of(case):
        if table.get("mode") == "mean" and table["bag_size"] > _LONGEST_FLOAT16_MEAN:
            return "a float16 mean over a very long bag is zero"
    return None
