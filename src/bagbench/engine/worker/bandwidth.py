"""Measures how fast a device copies memory. Every run stores that, and on CUDA it sets a case's limit."""

from functools import partial

import torch

from bagbench.engine.worker.clocks import CpuClock, CudaClock, l2_bytes

# A buffer must outgrow the cache, and still be quick to allocate and copy.
_CACHES_IN_A_BUFFER = 3
_SMALLEST = 64 * 2**20
_LARGEST = 512 * 2**20
_REPEATS = 4  # The first copy may be cold, and each further one costs time.


def copy_bandwidth(device: str, cpu_cache: int, free_memory: int) -> dict[str, float | None]:
    """Time the fastest of a few copies between two buffers. Bytes read and written both count, as for the cases."""
    on_cpu = device == "cpu"
    if device == "cuda":
        device = "cuda:0"  # torch 2.4's mem_get_info needs the index.
    cache = cpu_cache if on_cpu else l2_bytes(torch.device(device))
    size = min(max(_CACHES_IN_A_BUFFER * cache, _SMALLEST if on_cpu else _LARGEST), _LARGEST)
    if 4 * size > (free_memory if on_cpu else torch.cuda.mem_get_info(device)[0]):
        return {"gb_per_second": None, "cache_bytes": cache}
    source, target = (torch.ones(size // 4, device=device) for _ in range(2))
    clock = CpuClock() if on_cpu else CudaClock([device], flush_l2=False)
    clock.calibrate()
    seconds = min(clock.sample([partial(target.copy_, source)])["seconds"] for _ in range(_REPEATS))
    return {"gb_per_second": round(2 * size / seconds / 1e9, 2), "cache_bytes": cache}
