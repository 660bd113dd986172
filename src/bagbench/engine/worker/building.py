"""Builds a case's operator, and turns an exception into what the parent is told."""

import random
import re

import numpy as np
import torch

from bagbench.engine.protocol import Refusal
from bagbench.engine.worker.declared import DeclaredOperator
from bagbench.engine.worker.unsupported import is_unsupported, why_gpu_is_lacking
from bagbench.engine.worker.user_code import UserFunction, describe_error, load
from bagbench.model.case import Case
from bagbench.model.code import CodeError
from bagbench.model.finding import KNOWN_FAULT_WORDS
from bagbench.model.operator import BrokenRule, Operator, WrongForm, WrongResult

# torch raises these where an operator of the user's has no backward pass.
_NO_BACKWARD = re.compile(r"no autograd formula was registered|derivative for \S+ is not implemented")
_NO_GRADIENT = re.compile(r"differentiated Tensors?( at index \d+)? appears to not have been used")
_OVERWRITTEN = re.compile(r"modified by an inplace operation: (?P<tensor>\[.*?\]\])")


def functions_of(case: Case) -> dict[str, UserFunction]:
    return {axis: load(code, axis == "op") for axis, code in case.code.items()}


def build(case: Case) -> Operator:
    functions = {axis: loaded.function for axis, loaded in functions_of(case).items()}
    benchmark = functions.pop("op", case.benchmark)
    # Inputs that a benchmark draws for itself are then the same in every process.
    random.seed(case["seed"])
    np.random.seed(case["seed"])
    torch.default_generator.manual_seed(case["seed"])
    if case.on_cuda:
        torch.cuda.manual_seed_all(case["seed"])
    built = benchmark.build(case, functions)
    return built if isinstance(built, Operator) else DeclaredOperator(built)


def _about_autograd(message: str, kernel: str) -> Refusal | None:
    """torch's own advice in these two errors is for the caller, which here is bagbench."""
    if _NO_GRADIENT.search(message):
        return Refusal(
            "unsupported",
            f"{kernel}: its backward gives autograd no gradient for the table or the weights, so it supports only the "
            "forward phase. Return each gradient from backward, and do not add it to .grad",
        )
    if match := _OVERWRITTEN.search(message):
        return Refusal(
            "failed",
            f"{kernel}: it overwrites {match['tensor']}, a tensor that was saved for backward. Autograd's rule is that "
            "saved tensors stay as they are, since retain_graph=True reuses them",
        )
    return None


def _about_user_code(error: BaseException, case: Case, culprit: UserFunction, is_building: bool) -> Refusal:
    name = culprit.code.attribute
    text = describe_error(error).rstrip(".")
    if isinstance(error, BrokenRule):
        return Refusal("failed", f"{name} ({culprit.place()}): {error}")
    if not case.is_users_own and (refusal := _about_autograd(str(error), f"{name} ({culprit.place()})")):
        return refusal
    if isinstance(error, WrongForm):
        return Refusal("code", f"{culprit.place()}: {name}: {error}.")
    if isinstance(error, WrongResult):
        return Refusal("failed", f"wrong result from {name} ({culprit.place()}): {error}")
    if is_building and isinstance(error, Exception) and (is_unsupported(error) or _NO_BACKWARD.search(text)):
        return Refusal(
            "unsupported", f"{culprit.place(error)}: {name}: {str(error).strip().partition(chr(10))[0][:300]}"
        )
    if isinstance(error, TypeError | RuntimeError) and "argument" in text and not culprit.raised(error):
        if case.is_users_own:
            fix = "A benchmark takes the case as its one argument, and returns a call that takes none"
        else:
            fix = f"It must take the arguments of {case.benchmark.stands_in_for()}, or end in *args, **options"
        return Refusal("code", f"{culprit.place()}: {name} has the wrong signature: {text}. {fix}.")
    if isinstance(error, ImportError | NameError) and culprit.raised(error):
        return Refusal("code", f"{culprit.place(error)}: {text}.")
    return Refusal("failed", f"{culprit.place(error)}: {text}")


def _refusal(error: BaseException, case: Case | None, is_building: bool) -> Refusal:
    """A feature can be lacking only while a case is built and first called. Later, the same error is a fault."""
    if isinstance(error, CodeError):
        return Refusal("code", str(error))
    if shortage := why_gpu_is_lacking(error):
        return Refusal("skipped", shortage)
    if case and case.code:
        functions = list(functions_of(case).values())
        return _about_user_code(error, case, next((f for f in functions if f.raised(error)), functions[0]), is_building)
    if isinstance(error, WrongResult):
        return Refusal("failed", f"wrong result: {error}")
    if is_building and isinstance(error, Exception) and is_unsupported(error):
        return Refusal("unsupported", " ".join(str(error).strip().split("\n")[:2])[:300])
    return Refusal("failed", f"{type(error).__name__}: {str(error).strip()[:1000]}")


def refusal_for(error: BaseException, case: Case | None, is_building: bool) -> Refusal:
    refusal = _refusal(error, case, is_building)
    may_be_torchs = (refusal.error == "failed" or isinstance(error, WrongForm)) and not isinstance(error, BrokenRule)
    if case and may_be_torchs and (fault := case.benchmark.known_fault(case, refusal.reason)):
        return Refusal("failed", f"{refusal.reason.rstrip('.')}. {KNOWN_FAULT_WORDS}: {fault}")
    return refusal
