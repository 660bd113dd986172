"""Simulated nights with reference builds, on a machine whose changes the yardsticks do not see."""

from dataclasses import replace

import numpy as np

from bagbench.formats.writer import write_run
from bagbench.model.samples import Replicate
from support.helpers import bags, simulated_night

CASES = bags(*range(100, 120))
SPEEDS = {"2.12.0": 1.3, "2.13.0": 0.8}  # A false step would show if the two were mixed up.


def night(number, references=("2.12.0",), slowdown=lambda case: 1.0, machine=1.0, cases=CASES, processes=12):
    random = np.random.default_rng([number, 1])
    run = simulated_night(cases, number)
    run.id = f"night{number}"
    others = [
        replace(run, outcomes={}, environment=replace(run.environment, torch=name, build=f"/envs/{number}"))
        for name in references
    ]
    for case in cases:
        # The machine's speed differs by night, process and turn, and is the same for all builds in a turn.
        moods = 1e-4 * machine * np.exp(random.normal(0, 0.008) + random.normal(0, 0.05, (processes, 1)))
        moods = moods * np.exp(0.03 * random.exponential(size=(processes, 8)))
        speeds = slowdown(case) * (1.08 if references else 1), *map(SPEEDS.get, references)
        outcome = run.outcomes[case.id]
        for side, speed in zip([run, *others], speeds, strict=True):
            luck = random.normal(0, 0.015, (processes, 1)) + 0.015 * random.standard_t(4, moods.shape)
            samples = (speed * moods * np.exp(luck)).tolist()
            replicates = [
                Replicate(process, samples[process], {"calls": 4e-5, "gathers": 2e-5}) for process in range(processes)
            ]
            side.outcomes[case.id] = replace(outcome, replicates=replicates, exact={"peak_memory": 1000})
    run.references = tuple(others)
    return run


def stored(folder, runs):
    paths = [folder / f"{run.id}.json" for run in runs]
    for run, path in zip(runs, paths, strict=True):
        write_run(run, path)
    return paths


def slow(factor, cases=CASES[:1]):
    return lambda case: factor if case in cases else 1.0
