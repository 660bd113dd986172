"""Exports a run in other tools' formats."""

import json
from collections.abc import Callable
from typing import Any

import pandas as pd

from bagbench.formats.foreign import Reported
from bagbench.formats.frame import to_frame
from bagbench.formats.operator_cases import BACKWARD
from bagbench.formats.verdict_files import to_csv
from bagbench.model.axis import PHASES
from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.suite import suites


def _is_training(case: Case) -> bool | None:
    """Tell whether the case trains. Return None for a user's own test, whose file does not tell."""
    if case.get("phase") not in PHASES:
        return None
    return bool(case["phase"] != "forward")


def _operator_benchmark_module(op: str) -> str:
    """Spell the operator as operator_benchmark does, which drops the underscores of those that it shares with us."""
    module = op.replace("_", "")
    return module if any(suite.read_operator_benchmark(module, "") for suite in suites()) else op


def _operator_benchmark_row(outcome: Outcome) -> dict[str, Any]:
    case = outcome.case
    figures = outcome.figures()
    upstream_name = case.benchmark.operator_benchmark_name(case)
    if isinstance(outcome, Reported):
        framework = outcome.tool
        case_name = outcome.listed_as or case.id
    else:
        framework = "PyTorch"
        case_name = upstream_name or case.id
        if _is_training(case):
            case_name += BACKWARD
    return {
        "Benchmarking Framework": framework,
        "Benchmarking Module Name": _operator_benchmark_module(case.op),
        "Case Name": case_name,
        "tag": "short" if upstream_name else "bagbench",
        "run_backward": _is_training(case),
        "Execution Time": round(outcome.median * 1e6, 6),
        "Peak Memory (KB)": figures["peak_memory"] / 1024 if "peak_memory" in figures else None,
        "Memory Bandwidth (GB/s)": figures["gb_per_second"] and round(figures["gb_per_second"], 6),
    }


def _strings(mapping: dict[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in mapping.items()}


def _runner(device: str, arch: str, environment: Environment) -> dict[str, Any]:
    """Describe the runner, by whose name and type the HUD files a record.

    Its uploader would otherwise add the host's.
    """
    facts = {"cpu_info": environment.cpu, "cpu_count": environment.cores}
    return {"name": device, "type": arch, **{name: value for name, value in facts.items() if value}}


def _device(outcome: Outcome, environment: Environment) -> tuple[str, str]:
    """Return the kind of device and its model. Each is empty where another tool's file does not tell."""
    if isinstance(outcome, Reported):
        return outcome.device or "", ""
    if outcome.case.on_cuda:
        return "cuda", next(iter(environment.gpu_names), "")
    return "cpu", environment.cpu or ""


def _dtype(outcome: Outcome) -> str:
    if isinstance(outcome, Reported):
        return outcome.dtype or ""
    return str(outcome.case.get("dtype", ""))


def _hud_mode(case: Case) -> str:
    is_training = _is_training(case)
    if is_training is None:
        return ""
    return "training" if is_training else "inference"


def _hud_record(run: Run, outcome: Outcome) -> dict[str, Any]:
    case = outcome.case
    environment = run.environment_of(outcome)
    device, arch = _device(outcome, environment)
    facts = {"device": device, "arch": arch or environment.cpu, "torch": environment.torch, "sweep": run.sweep}
    record: dict[str, Any] = {
        "benchmark": {
            "name": "bagbench",
            "mode": _hud_mode(case),
            "dtype": _dtype(outcome),
            "extra_info": _strings({name: value for name, value in facts.items() if value}),
        },
        "model": {"name": case.id, "type": "micro-benchmark", "origins": ["pytorch"], "extra_info": _strings({**case})},
        "metric": {
            "name": "latency",
            "unit": "us",
            "benchmark_values": [round(outcome.median * 1e6, 6)],
            "target_value": None,
            "extra_info": {"unit": "us"},  # The HUD's table has no column for `unit`, and keeps only this.
        },
    }
    if device:
        runner_name = "rocm" if device == "cuda" and environment.rocm else device
        record["runners"] = [_runner(runner_name, arch, environment)]
    return record


def _as_csv(run: Run) -> str:
    return to_csv(to_frame([run]))


def _as_operator_benchmark(run: Run) -> str:
    return to_csv(pd.DataFrame([_operator_benchmark_row(outcome) for outcome in run.having("measured")]))


def _as_hud(run: Run) -> str:
    return json.dumps([_hud_record(run, outcome) for outcome in run.having("measured")], indent=1) + "\n"


EXPORTS: dict[str, Callable[[Run], str]] = {
    "csv": _as_csv,
    "operator-benchmark": _as_operator_benchmark,
    "hud": _as_hud,
}
