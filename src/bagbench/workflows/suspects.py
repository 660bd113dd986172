"""Turns the suspects of a stored run back into a sweep that can be measured."""

from bagbench.errors import InputError
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.sweep import Sweep
from bagbench.sweeps.files import load_sweep


def _needs_data(case: Case) -> bool:
    return case.benchmark.input_files.needs_data(case)


def _with_its_files(stored: Case, sweep_cases: dict[str, Case], source: str | None) -> Case:
    """A stored case is whole, unless it needs data or code that only a sweep names."""
    if not (stored.code_names or _needs_data(stored)):
        return stored
    in_sweep = sweep_cases.get(stored.id) or sweep_cases.get(stored.with_values(flush_l2=False).id)
    if not in_sweep or (stored.is_users_own and in_sweep.to_dict() != stored.to_dict()):
        raise InputError(f"{source}: no longer has the case {stored.id}. Use the sweep that was measured.")
    return Case(stored, in_sweep.data, in_sweep.code, in_sweep.benchmark)


def sweep_of_suspects(tonight: Run, ids: list[str], named_sweep: Sweep | None) -> Sweep:
    """Code may come only from a sweep that the user named. Data may also come from the one that the run names."""
    suspects = [tonight.outcomes[case_id].case for case_id in ids]
    sweep_cases = {case.id: case for case in named_sweep.cases} if named_sweep else {}
    if any(_needs_data(case) and case.id not in sweep_cases for case in suspects):
        # Loading a sweep without an inspector runs none of its code.
        tonights_sweep = load_sweep(tonight.source or tonight.sweep)
        sweep_cases = {case.id: case for case in tonights_sweep.cases if not case.code} | sweep_cases
    source = named_sweep.source if named_sweep else tonight.source
    cases = tuple(_with_its_files(case, sweep_cases, source) for case in suspects)
    devices = frozenset(case["device"] for case in suspects)
    return Sweep(tonight.sweep, cases, required_devices=devices, source=tonight.source, step=tonight.step)
