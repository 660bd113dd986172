"""Measure a sweep on the current build, and store it."""

from dataclasses import replace

from bagbench.engine.engine import started
from bagbench.engine.least_work_library import LeastWorkLibrary, least_work_library
from bagbench.engine.plan import Grouping, Plan
from bagbench.engine.stopping import FixedPasses, StoppingRule
from bagbench.errors import InputError
from bagbench.files import ensure_writable
from bagbench.formats.writer import default_name
from bagbench.model.run import Run
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.render.progress import warn
from bagbench.workflows.recording import ask_about_machine, new_runs, record
from bagbench.workflows.run_request import RunRequest

# A ratio to a reference hardly differs between processes, so a few with many turns each are worth more than many.
_PROCESSES_WITH_REFERENCE = 5  # A choice.


def _rule_for(run: Run, settings: Settings, may_add_passes: bool) -> StoppingRule:
    if not run.references:
        return FixedPasses(settings, run.sweep)
    # The statistics take half a second to import, which a plain run need not wait for.
    from bagbench.workflows.until_precise import UntilPrecise

    return UntilPrecise(run, settings, may_add_passes)


def _limit_library(sweep: Sweep) -> LeastWorkLibrary:
    """Warn at once, so that nobody waits through a run for figures that it will lack."""
    if all(case.on_cuda for case in sweep.cases):
        return LeastWorkLibrary()
    library = least_work_library()
    if library.why_missing:
        warn([f"No limit can be measured on the CPU: {library.why_missing}."])
    return library


def run_sweep(request: RunRequest) -> Run:
    """With references, each case gets as many processes as its ratios need, unless the user chose a number."""
    sweep = request.sweep
    if request.out:
        ensure_writable(request.out)
    elif request.folder:
        ensure_writable(request.folder / "run.json")
    warn(sweep.warnings())
    ask_about_machine()  # The answer is ready by the time that the run is recorded.
    settings = request.settings.completed(sweep)
    # Each pass gives every case one more process. A sweep's number is only a start, while the user's is final.
    may_add_passes = request.settings.processes is None
    if request.references and may_add_passes and not sweep.processes:
        settings = replace(settings, processes=_PROCESSES_WITH_REFERENCE)
    grouping = Grouping.SIDES if request.references else Grouping.FAMILIES
    library = _limit_library(sweep) if settings.limit else None
    plan = Plan(sweep, [request.variant, *request.references], settings, grouping, limit_library=library)
    with started(plan) as engine:
        run, *reference_runs = new_runs(engine)
        run.references = tuple(reference_runs)
        identities = {reference.environment.identity for reference in reference_runs}
        if len(identities) < len(reference_runs):
            version = reference_runs[0].environment.torch
            raise InputError(f"Both references are one build, torch {version}. Give it once.")
        run.path = request.out
        if request.folder and not request.out:
            run.path = request.folder / default_name(run)
        record(engine, _rule_for(run, settings, may_add_passes), [run, *reference_runs])
    return run


def require_something_measured(run: Run, sweep: Sweep) -> None:
    """Refuse a run in which no case ran, or none on a device that the sweep requires."""
    # A case that found its GPU full or taken is missing evidence, and no mistake in the call.
    lacking_gpu = [outcome for outcome in run.outcomes.values() if outcome.lacked_gpu]
    tried = {outcome.case["device"] for outcome in run.having("measured") + run.having("failed") + lacking_gpu}
    required = sweep.required_devices & {case["device"] for case in sweep.cases}
    idle = required - tried
    if idle or not tried:
        where = f"on {', '.join(sorted(idle))}" if idle else "here"
        raise InputError(f"No case could be measured {where}, for the reasons listed. Choose other cases or hardware.")
