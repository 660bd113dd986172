"""Combinations that no version of torch, on any machine, can run."""

from bagbench.cases.case import Case

INT32_MAX = 2**31 - 1


def why_never_valid(case: Case) -> str | None:
    if case.get("mode") == "max" and case["sparse"]:
        return "mode max has no sparse gradient"
    if case.get("input_2d") and (case["lengths"] != "fixed" or case["empty_bags"]):
        return "2-D input needs bags of one length"
    if case.get("input_2d") and case["include_last_offset"]:
        return "2-D input has no offsets, so no include_last_offset"
    if case.get("padding_idx") is not None and not -case["rows"] <= case["padding_idx"] < case["rows"]:
        return "padding_idx lies outside the table"
    if case["inference"] and case["phase"] != "forward":
        return "inference has only a forward phase"
    if case["flush_l2"] and not case.on_cuda:
        return "flush_l2 applies to CUDA only"
    largest_index = max(case.get("rows", 0) - 1, case.get("bags", 0) * case.get("bag_size", 0))
    if case["index_dtype"] == "int32" and largest_index > INT32_MAX:
        return "int32 cannot hold the ids or offsets"
    return None
