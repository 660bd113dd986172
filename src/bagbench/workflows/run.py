"""Measure a sweep on the current build, and store it."""

from collections.abc import Sequence
from pathlib import Path

from bagbench.engine.families import join_families
from bagbench.engine.loop import started
from bagbench.engine.stopping import FixedPasses, StoppingRule
from bagbench.errors import InputError
from bagbench.files import ensure_writable
from bagbench.formats.writer import default_name
from bagbench.model.run import Run
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.render.progress import warn
from bagbench.workflows.recording import ask_about_machine, new_runs, record


def _until_precise(run: Run, fewest: FixedPasses) -> StoppingRule:
    """The statistics take half a second to import, which a plain run need not wait for."""
    from bagbench.workflows.until_precise import UntilPrecise

    return UntilPrecise(run, fewest)


def run_sweep(
    sweep: Sweep,
    settings: Settings,
    out: Path | None,
    folder: Path | None,
    variant: Variant | None = None,
    references: Sequence[Variant] = (),
    may_add_passes: bool = False,
) -> Run:
    """Measure the sweep, and store the run in `out`, or else under a new name in `folder`, if either is given.

    With `may_add_passes`, cases whose ratios to the references are noisy get more processes than the settings say.
    """
    if place := out or (folder and folder / "run.json"):
        ensure_writable(place)
    warn(sweep.warnings())
    ask_about_machine()
    with started(sweep, [variant or Variant(), *references], settings) as engine:
        if not references:
            join_families(engine)
        run, *others = new_runs(engine)
        run.references = tuple(others)
        if len({other.environment.identity for other in others}) < len(others):
            raise InputError(f"Both references are one build, torch {others[0].environment.torch}. Give it once.")
        run.path = out or (folder and folder / default_name(run))
        rule = FixedPasses(settings.processes, sweep.name)
        record(engine, _until_precise(run, rule) if others and may_add_passes else rule, [run, *others])
    return run


def require_something_measured(run: Run, sweep: Sweep) -> None:
    """Refuse a run that timed nothing, or nothing on a device that the sweep requires."""
    # A case that found its GPU full or taken is missing evidence, and no mistake in the call.
    lacking_gpu = [outcome for outcome in run.outcomes.values() if outcome.lacked_gpu]
    tried = {outcome.case["device"] for outcome in run.having("measured") + run.having("failed") + lacking_gpu}
    idle = sweep.required_devices & {case["device"] for case in sweep.cases} - tried
    if idle or not tried:
        where = f"on {', '.join(sorted(idle))}" if idle else "here"
        raise InputError(f"No case could be measured {where}, for the reasons listed. Choose other cases or hardware.")
