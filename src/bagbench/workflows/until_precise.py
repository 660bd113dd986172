"""The stopping rule of a run with references gives more passes to the cases whose ratios are still noisy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bagbench.engine.schedule import Quota
from bagbench.engine.stopping import FixedPasses, Measurements, Progress
from bagbench.judge.estimating import Sides, in_turns
from bagbench.judge.references import counterpart
from bagbench.model.run import Run
from bagbench.model.settings import Settings

# Against five earlier nights, a ratio with this standard error is shown to be within 5% about 19 times in 20.
_SMALL_ENOUGH_ERROR = 0.01
_MOST_PASSES_FACTOR = 3  # A choice. The drift between nights would outweigh what more passes could gain.
_TIME_FACTOR = 2  # A choice. The noise of the turns is much of a ratio's error, so they get more time than usual.


@dataclass(frozen=True)
class UntilPrecise:
    """The rule looks only at a ratio's error and never at its size, so stopping does not bias the ratio."""

    run: Run
    settings: Settings
    may_add_passes: bool

    def _noisy_ids(self) -> list[str]:
        noisy = []
        for reference in self.run.references:
            cases = {}
            for outcome in self.run.having("measured"):
                if in_reference := counterpart(reference, outcome):
                    cases[outcome.case.id] = Sides(in_reference, outcome)
            for case_id, evidence in in_turns(cases).items():
                if evidence.typical.error > _SMALL_ENOUGH_ERROR:
                    noisy.append(case_id)
        return noisy

    def next_pass(self, seen: Measurements) -> Mapping[str, Quota]:
        longer = replace(self.settings, max_time=_TIME_FACTOR * self.settings.max_time)
        quota = Quota.of_process(longer, seen.passes)
        if seen.passes < self.settings.processes:
            return dict.fromkeys(seen.live_ids, quota)
        if self.may_add_passes and seen.passes < _MOST_PASSES_FACTOR * self.settings.processes:
            return dict.fromkeys(self._noisy_ids(), quota)
        return {}

    def progress(self, seen: Measurements, pending: Sequence[str]) -> Progress:
        if seen.passes < self.settings.processes:
            certain = FixedPasses(self.settings, self.run.sweep).progress(seen, pending)
            return certain._replace(bound="at least") if self.may_add_passes else certain
        noisy = set(self._noisy_ids())
        later_passes = _MOST_PASSES_FACTOR * self.settings.processes - seen.passes - 1
        seconds = seen.seconds_to_hold(pending) + later_passes * seen.seconds_for_pass(noisy)
        return Progress(f"{self.run.sweep}, process {seen.passes + 1} for {len(noisy)} noisy", seconds, "at most")
