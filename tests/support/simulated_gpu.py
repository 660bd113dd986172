"""Two GPUs for real workers, as a sitecustomize. Tensors stay on the CPU, and events read the host's clock.

With EXCLUSIVE set, a context is a lock on that file, so only one process at a time can have one.
"""

import sys

if __name__ == "sitecustomize" and any(word.endswith("boot.py") for word in sys.orig_argv):
    import contextlib
    import fcntl
    import functools
    import os
    import time
    from types import SimpleNamespace

    import torch

    current = ["cuda:0"]

    @functools.cache
    def context():
        if path := os.environ.get("EXCLUSIVE"):
            try:
                fcntl.flock(os.open(path, os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable") from None

    def set_device(device):
        context()
        current[0] = str(device)

    class Event:
        def __init__(self, enable_timing):
            pass

        def record(self, stream):
            self.time = time.perf_counter()

        def query(self):
            return False

        def elapsed_time(self, end):
            return 1000 * (end.time - self.time)

    # With a GPU in sight, resetting the compiler imports its CUDA graphs, which would cost each worker two seconds.
    torch.compiler.reset = lambda: None

    properties = SimpleNamespace(name="Simulated", major=9, minor=0, total_memory=10**10, uuid="aa", L2_cache_size=500)
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 2,
        get_device_properties=lambda device: properties,
        mem_get_info=lambda device: context() or (10**10, 10**10),
        set_device=set_device,
        current_device=lambda: int(current[0][-1]),
        synchronize=lambda device=None: context(),
        device=lambda device: contextlib.nullcontext(),
        current_stream=lambda device: None,
        _sleep=lambda cycles: None,
        Event=Event,
        get_allocator_backend=lambda: "native",
        memory_stats=lambda device: {},
        reset_peak_memory_stats=lambda device: None,
    )
