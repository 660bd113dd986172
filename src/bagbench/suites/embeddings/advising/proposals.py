"""Proposes what an engineer would try on a table. A proposal that gives an invalid case is dropped later."""

import importlib.util
import math
from collections.abc import Iterator

from bagbench.model.advice import AdvisedTable, Proposal
from bagbench.model.case import Case
from bagbench.model.parameters import Point
from bagbench.suites.embeddings.advising.rounding import output_error
from bagbench.suites.embeddings.inputs.lookup import PADDING_PERIOD
from bagbench.suites.embeddings.tables import tables_of
from bagbench.suites.embeddings.validity import rejected_by_torch
from bagbench.units import listed

_MOST_TIMES_THE_THREADS = 4  # A choice: all the cores of a large machine would be too many for most tables.
_CLASSES = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "Adam", "adamw": "AdamW"}
_ADAPTIVE = ("adagrad", "adam", "adamw")
_ROW_WISE = "Row-wise Adagrad keeps one sum of squares for each row, so it trains differently and needs its own rate."


def _setting(title: str, line: str, differs: str = "", **values: object) -> Proposal:
    """Make a proposal that sets the same values in each case that has those axes."""
    return Proposal(title, lambda case: {axis: value for axis, value in values.items() if axis in case}, line, differs)


def _optimizer(case: Case) -> str | None:
    """Return the optimizer that updates the table, if one does."""
    return case.get("optimizer") if case["phase"] == "step" and not case.get("frozen") else None


def _lost_options(table: AdvisedTable) -> str:
    options = [option for option in table.unexpressed if option != "foreach"]  # That one changes no result.
    return f"The table would go without its optimizer's {listed(options, 'and')}." if options else ""


def _sentences(*texts: str) -> str:
    return " ".join(filter(None, texts))


def _may_be_sparse(table: AdvisedTable) -> bool:
    """Another layer's gradient would be dense, and an optimizer that a sweep cannot express may need a dense one."""
    case = table.case
    has_gradient = case["phase"] != "forward" and not case.get("frozen")
    has_unknown_optimizer = bool(table.unexpressed) and not _optimizer(case)
    is_contiguous = case.get("table_layout", "contiguous") == "contiguous"
    if not has_gradient or has_unknown_optimizer or table.is_tied or not is_contiguous:
        return False
    return not any(rejected_by_torch({**case, "sparse": True, "phase": "backward"}))


def _sparse_gradient(table: AdvisedTable) -> Iterator[Proposal]:
    optimizer = _optimizer(table.case)
    if table.case["sparse"] or not _may_be_sparse(table):
        return
    line = "table.sparse = True"
    if optimizer in ("adam", "adamw"):
        line += "; torch.optim.SparseAdam(table.parameters())  # Take the table out of the other optimizer."
        differs = "SparseAdam updates only the rows that were used, where Adam moves every row by its momentum."
        if optimizer == "adamw":
            differs += " It has no weight decay."
        differs = _sentences(differs, _lost_options(table))
        yield _setting("sparse Adam", line, differs, sparse=True, optimizer="adam", fused=False)
        return
    if table.case.get("fused"):
        line += "  # Its optimizer must not be fused."
    elif not optimizer:
        line += "  # Its optimizer must take sparse gradients, as SGD and Adagrad do."
    yield _setting("sparse gradient", line, _lost_options(table), sparse=True, fused=False)


def _other_optimizers(table: AdvisedTable) -> Iterator[Proposal]:
    """Plain SGD is one pass already, and has no state."""
    case = table.case
    optimizer = _optimizer(case)
    if optimizer not in _ADAPTIVE:
        return
    if case.get("table_layout", "contiguous") == "contiguous":  # See known_faults.py.
        yield _setting("fused optimizer", f"torch.optim.{_CLASSES[optimizer]}(..., fused=True)", fused=True)
    line = "RWSAdagrad(table.parameters())  # torch has none. This one is in facebookresearch/dlrm."
    differs = _sentences(_ROW_WISE, _lost_options(table))
    if not case["sparse"] and _may_be_sparse(table):
        line = f"table.sparse = True; {line}"
        yield _setting("sparse row-wise Adagrad", line, differs, optimizer="rwsadagrad", fused=False, sparse=True)
    else:
        yield _setting("row-wise Adagrad", line, differs, optimizer="rwsadagrad", fused=False)


def _narrower_dtypes(table: AdvisedTable) -> Iterator[Proposal]:
    """A tied table's dtype is the other layer's too. In float16, training needs its loss scaled."""
    case = table.case
    is_trained = case["phase"] != "forward"
    of_float32 = ["bfloat16"] if is_trained else ["bfloat16", "float16"]
    narrower = {"float64": ["float32"], "float32": of_float32}.get(case["dtype"], [])
    if table.is_tied or (_optimizer(case) == "sgd" and case.get("fused")):  # See known_faults.py.
        return
    for dtype in narrower:
        error = 100 * output_error(case, dtype)
        differs = f"Rounding moved the outputs of a random table by {error:.2g}% (root mean square)."
        if is_trained:
            differs += " An update that is small beside its weight is rounded away."
        line = f"table.to(torch.{dtype})  # Cast its output back to {case['dtype']}."
        yield _setting(dtype, line, differs, dtype=dtype)


def _without_padding(case: Case) -> Point:
    """Bags of the mean length that is left stand for the ragged ones."""
    if case.get("padding_idx") is None or "bags" not in case:
        return {}
    share = 1 / PADDING_PERIOD if case["padding_share"] is None else case["padding_share"]
    bag_size = math.ceil(round(case["bag_size"] * (1 - share), 6))
    return {"padding_idx": None, "padding_share": None, "input_2d": False, "bag_size": bag_size}


def _other_inputs(table: AdvisedTable) -> Iterator[Proposal]:
    case = table.case
    yield _setting("int32 ids", "ids = ids.int()  # The offsets too, where the batch is made.", index_dtype="int32")
    if not table.is_tied:
        line = "table.weight = torch.nn.Parameter(table.weight.contiguous(), table.weight.requires_grad)"
        yield _setting("contiguous table", line, table_layout="contiguous")
    if not case["distribution"].startswith("trace"):  # A trace fixes the ids.
        line = (
            "keep = ids != padding_idx; lengths = keep.sum(1)  # Where the batch is made. That was not timed.\n"
            "table.padding_idx = None; table(ids[keep], lengths.cumsum(0) - lengths)"
        )
        yield Proposal("no padding", _without_padding, line)


def _more_threads(table: AdvisedTable) -> Iterator[Proposal]:
    threads = min(table.cores // table.case.get("ranks", 1), _MOST_TIMES_THE_THREADS * table.case["threads"])
    if not table.case.on_cuda and threads > table.case["threads"]:
        yield _setting(f"{threads} threads", f"torch.set_num_threads({threads})", threads=threads)


def _suits_fbgemm(case: Case) -> bool:
    has_padding = case.get("padding_idx") is not None
    has_other_work = has_padding or case.get("max_norm") or case.get("scale_grad_by_freq") or case.get("frozen")
    is_weighted = case.get("per_sample_weights", "none") != "none" or case.get("grad_on_weights")
    if "bags" not in case or has_other_work or is_weighted:
        return False
    shapes_fit = all(each["dim"] % 4 == 0 and each.get("mode") != "max" for each in tables_of(case))
    return shapes_fit and case["dtype"] in ("float32", "float16") and _optimizer(case) not in ("adam", "adamw")


def _on_fbgemm(case: Case) -> Point:
    """FBGEMM holds the table and updates it itself, without a dense gradient."""
    replaced = (axis for axis in ("api", "table_layout", "grad_layout", "coalesce", "fused") if axis in case)
    sparse = case["sparse"] or case["phase"] == "step"
    return {"impl": "fbgemm", "sparse": sparse} | {axis: case.benchmark.defaults[axis] for axis in replaced}


def _fbgemm(table: AdvisedTable) -> Iterator[Proposal]:
    if not table.is_tied and importlib.util.find_spec("fbgemm_gpu"):
        line = "SplitTableBatchedEmbeddingBagsCodegen([(rows, dim, location, device)], optimizer=...)  # fbgemm_gpu"
        yield Proposal("FBGEMM", _on_fbgemm, line, _lost_options(table), _suits_fbgemm)


def proposals_for(table: AdvisedTable) -> Iterator[Proposal]:
    """Only torch's own function has all of these options, so another implementation gets only more threads."""
    if table.case["impl"] in ("eager", "compile") and table.case.get("pooled", True):
        for propose in (_sparse_gradient, _other_optimizers, _narrower_dtypes, _other_inputs, _fbgemm):
            yield from propose(table)
    yield from _more_threads(table)
