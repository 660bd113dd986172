"""Workers that draw their samples, behind the real protocol, so that the engine's own schedule and rules run on them.

Their noise is none that the estimator assumes: it is skewed, differs from case to case, and comes in bursts. The first
calls of a turn find cold caches, and a warm-up can read far too slow.
"""

import math
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np

from bagbench.engine import protocol
from bagbench.engine.engine import started
from bagbench.engine.schedule import RANDOM
from bagbench.judge.changes import measure_changes
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.workflows.ab import paired_plan
from bagbench.workflows.until_decided import UntilDecided

MOOD_SECONDS = 0.05  # A neighbour comes or goes this often.
BUILD_SECONDS = 0.02


def steady(factor):
    return lambda random, count: factor * count


def at_random(period, mean):
    """One call in `period` is so slow that the mean grows by the factor `mean`."""
    return lambda random, count: count + (mean - 1) * period * random.binomial(count, 1 / period)


class SimulatedWorker:
    alive = True
    suspended_seconds = 0.0

    def __init__(self, machine, is_new):
        self.machine = machine
        self.is_new = is_new

    def send(self, request, slot):
        pass

    def receive(self, request, timeout, notice=None):
        machine = self.machine
        match request:
            case protocol.TakeSamples():
                return self._take_samples(request)
            case protocol.DescribeBuild():
                machine.now += machine.startup_seconds / 2
                return protocol.Facts({"torch": "2.13.0", "torch_commit": None})
            case protocol.Prepare():
                self.number = request.parameters["seed"]
                self.layout = 1 + machine.layout_noise[self.number] * machine.random.exponential()
                self.fault = machine.faults[self.number] if self.is_new else steady(1.0)
                machine.spend(self.number, BUILD_SECONDS)
                return protocol.Prepared("digest", 4, 1, 1, True, {}, {}, 0.0, {})
            case protocol.WarmUp():
                fastest = min(self.fault(machine.random, 1) for _ in range(4))
                return protocol.Amount(machine.call_seconds[self.number] * fastest * machine.random.uniform(1, 1.8))
            case protocol.Release():
                return protocol.Released(False)
            case protocol.MeasureCopy():
                return protocol.Facts({"gb_per_second": 1.0, "cache_bytes": 1})
        return protocol.Amount(1e-6)

    ask = ask_fresh = receive

    def _take_samples(self, request):
        machine = self.machine
        random = machine.random
        (rewarm,) = request.rewarms
        is_busy = machine.is_busy()
        call = machine.call_seconds[self.number] * self.layout * (1.5 if is_busy else 1.0)
        cold_calls = 0.5**rewarm * 2 * (1 - 0.5**request.calls)  # Each call finds half of what the last one missed.
        coldness = 1 + machine.coldness * cold_calls / request.calls
        jitter = 1 + random.gamma(0.5, 0.24 if is_busy else 0.06)
        seconds = call * self.fault(random, request.calls) * coldness * jitter
        seconds += random.poisson(seconds * (4 if is_busy else 0.3)) * 0.003  # No worker can see these stalls.
        machine.spend(self.number, seconds + rewarm * call + 2e-4)
        return protocol.Samples([{"seconds": seconds / request.calls, "yardstick": 1.0}], seconds)

    def pause(self):
        pass

    resume = close = pause


class Machine:
    def __init__(self, seed, call_seconds, faults, bursts=0.0, startup_seconds=2.0, noise=0.01, coldness=0.5):
        self.seed = seed
        self.random = np.random.default_rng(seed)
        self.call_seconds = call_seconds
        self.faults = faults
        self.bursts = bursts
        self.startup_seconds = startup_seconds
        self.coldness = coldness
        self.cases = [Case({"op": "embedding", "rows": 9, "seed": number}) for number in range(len(call_seconds))]
        self.layout_noise = noise * self.random.lognormal(0, 0.4, len(self.cases))
        self.now = 0.0
        self.spent = Counter()
        self.forecasts = []  # Each is the time of a progress report, and the report.
        self._mood_ends = 0.0
        self._is_busy = False

    def spend(self, number, seconds):
        self.now += seconds
        self.spent[number] += seconds

    def is_busy(self):
        if self.now > self._mood_ends:
            self._mood_ends = self.now + self.random.exponential(MOOD_SECONDS)
            self._is_busy = self.random.random() < self.bursts
        return self._is_busy

    def _in_place_of_the_real_one(self):
        clock = SimpleNamespace(perf_counter=lambda: self.now)
        stand_ins = {
            "pool.Worker": lambda python, variables: SimulatedWorker(self, "IS_NEW" in variables),
            "hold.time": clock,
            "keeper.time": clock,
            "host.ranked_cores": lambda: [0],
            "host.describe_machine": dict,
            "host.free_memory": lambda: 10**12,
            "host.cache_bytes": lambda: 1,
            "host.allocator_policy": lambda *_: "system",
            "host.worker_variables": lambda variant, *_: variant.variables,
        }
        stack = ExitStack()
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(f"bagbench.engine.{name}", stand_in))
        return stack

    def compare(self, threshold=0.05, budget=None):
        """Return each case's change, in order."""
        RANDOM.seed(self.seed)
        sides = Variant("base"), Variant("new", variables={"IS_NEW": "1"})
        plan = paired_plan(Sweep("simulated", tuple(self.cases)), sides, Settings())
        with self._in_place_of_the_real_one(), started(plan) as engine:
            runs = [Run(pool.outcomes, pairing="one", method=1) for pool in engine.pools]
            rule = UntilDecided(*runs, Thresholds(threshold), budget)
            engine.measure(rule, lambda progress: self.forecasts.append((self.now, progress())))
        return list(measure_changes(*runs, [case.id for case in self.cases], Thresholds(threshold)).values())


def spread_of_times(count):
    return np.exp(np.linspace(math.log(1e-5), math.log(1e-2), count)).tolist()
