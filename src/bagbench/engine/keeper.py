"""The keeper starts and ends the workers of all variants, and knows which cores they get."""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from bagbench.engine import host
from bagbench.engine.groups import Subject
from bagbench.engine.plan import Plan
from bagbench.engine.pool import WorkerKey, WorkerPool
from bagbench.engine.schedule import RANDOM

_MOST_AT_ONCE = 3  # A choice, for the workers of one variant that start together. Each takes about 300 MB.


def _keys_in(pool: WorkerPool, subjects: Sequence[Subject]) -> list[WorkerKey]:
    return list(dict.fromkeys(subject.worker_key for subject in subjects if subject.pool is pool))


class Keeper:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        cases = [plan.sweep.case_for(variant.name, case) for variant in plan.variants for case in plan.sweep.cases]
        with_gpus = any(case.on_cuda for case in cases)
        forward_only = all(case.get("phase") == "forward" for case in cases)
        allocator = plan.settings.allocator
        self.pools = [WorkerPool(variant, allocator, with_gpus, forward_only) for variant in plan.variants]
        self.cores = host.ranked_cores()
        self._near_cores = host.sharing_cache_with_first(self.cores)
        self.startup_seconds = 0.0  # Waiting for fresh workers has taken this long in all.

    def cores_for(self, count: int, place: int = 0) -> list[int]:
        """Place 0 has the cores on which everything is timed. Other places are for untimed work beside it."""
        if not self._plan.settings.pin:
            return []
        if place == 0:
            return self.cores[:count]
        return self._near_cores[place * count : (place + 1) * count]

    def places_for(self, count: int) -> int:
        """Return how many workers can each have `count` cores near the first. A far core would get far memory."""
        return max(len(self._near_cores) // count, 1)

    def start(self, now: Sequence[Subject], soon: Sequence[Subject] = (), next_passes: Sequence[Subject] = ()) -> None:
        """Give each subject in `now` a worker, unless it has one.

        Idle cores start workers for the rest of this pass, `soon`, and for the passes that are certain to follow.
        `next_passes` has a subject for each worker that those will need, in order.
        """
        pools = [pool for pool in self.pools if pool.lacking(_keys_in(pool, now))]
        if not pools:
            return
        start = time.perf_counter()
        at_once = max(1, min(len(self.cores) // len(self.pools), _MOST_AT_ONCE))
        for pool in RANDOM.sample(pools, len(pools)):
            keys = _keys_in(pool, now)
            later_keys = [key for key in pool.lacking(_keys_in(pool, soon)) if key not in keys]
            later_keys += [subject.worker_key for subject in next_passes if subject.pool is pool]
            pool.launch(keys, later_keys, at_once)
        for pool in pools:
            pool.await_ready()
        # With more cores than variants, building and checking leave one idle for the next pass's workers to start on.
        has_idle_core = len(self.cores) > len(self.pools) and sys.platform == "linux"
        if soon and next_passes and has_idle_core:
            for pool in pools:
                keys = [*pool.lacking(_keys_in(pool, soon)), *_keys_in(pool, next_passes)]
                pool.launch_ahead(keys[:_MOST_AT_ONCE])
        self.startup_seconds += time.perf_counter() - start

    def let_spares_start(self, may_run: bool) -> None:
        """Stop or resume the workers that are starting for later passes. Each request to a worker decides anew."""
        for pool in self.pools:
            pool.let_spares_start(may_run)

    def keep_only(self, subjects: Sequence[Subject]) -> None:
        """End the workers that none of these subjects needs."""
        for pool in self.pools:
            pool.retire(pool.workers.keys() - set(_keys_in(pool, subjects)))

    def note_machine(self, subjects: Sequence[Subject]) -> None:
        """Call this when a pass has taken its last sample. The copy bandwidth is measured once for all variants."""
        for pool in self.pools:
            pool.note_gpu_state()
        first = self.pools[0]
        # Measuring the bandwidth would add a tenth to the time of a comparison of one case, whose report lacks it.
        is_one_question = self._plan.is_comparison and len(self._plan.sweep.cases) == 1
        if first.environment.copy_bandwidth or is_one_question:
            return
        self.let_spares_start(False)
        cases = [subject.case for subject in subjects]
        wanted = sorted({(case["device"], 1 if case.on_cuda else case["threads"]) for case in cases})
        bandwidths = [first.copy_bandwidth(device, threads, self.cores_for(threads)) for device, threads in wanted]
        for pool in self.pools:
            pool.environment = replace(pool.environment, copy_bandwidth=tuple(filter(None, bandwidths)))

    def close(self) -> None:
        for pool in self.pools:
            pool.close()
