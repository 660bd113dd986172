"""With --benchmark-disable, a case is built and checked in this process, where a debugger can reach it."""

import pytest
import torch

from bagbench.engine import capacity, host
from bagbench.engine.worker import building, describe
from bagbench.model.case import Case
from bagbench.model.sweep import Sweep


def require_devices(sweep: Sweep) -> None:
    capacity.missing_devices(sweep, sweep.cases, range(torch.cuda.device_count()), f"torch {torch.__version__}")


def run_once(case: Case) -> None:
    if not capacity.has_device(case.devices[-1], range(torch.cuda.device_count())):
        pytest.skip(f"there is no device {case.devices[-1]}")
    footprint = case.benchmark.footprint(case)
    free_memory = host.free_memory()
    free_gpu_memory = describe.free_gpu_memory(case.devices)
    if footprint and (reason := capacity.why_too_large(case, footprint, free_memory, free_gpu_memory, 1, "system")):
        pytest.skip(reason)
    previous_threads = torch.get_num_threads()
    torch.set_num_threads(case["threads"])
    try:
        operator = building.build(case)
        operator.check()
        operator.recheck()
    except Exception as error:
        refusal = building.refusal_for(error, case, is_building=True)
        if refusal.error == "unsupported":
            pytest.skip(f"unsupported: {refusal.reason}")
        raise
    finally:
        torch.set_num_threads(previous_threads)
