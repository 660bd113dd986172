"""Says why a confirmation that found no slowdown may still not clear a suspect."""

from collections.abc import Collection

from bagbench.model.environment import Environment
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.verdict import LARGE_SLOWDOWN, Verdict

CodeVersions = Collection[tuple[str, str]]  # Each entry is the name of a user's function, and a digest of its file.


def _other_conditions(tonight: Environment, repeated: Environment) -> str:
    """The slowdown may need something that the confirmation lacks."""
    if not tonight.has_hardware_of(repeated):
        return f"it was slow on {tonight.hardware}, and this is {repeated.hardware}"
    if tonight.torch_commit and tonight.torch_commit != repeated.torch_commit:
        return f"it was slow at commit {tonight.torch_commit[:9]}, and --new is another"
    lacking = [f"{name}={value}" for name, value in tonight.variables.items() if repeated.variables.get(name) != value]
    if lacking:
        return f"it was slow with {' '.join(lacking)}, which --new-env does not set"
    return ""


def _edited_file(tonight: Outcome, repeated: Outcome, past_code: CodeVersions) -> str:
    """Both sides of a confirmation run today's file, so it cannot clear a slowdown that came with an edit."""
    versions = [*past_code, *repeated.code.items()]
    edited = [name for name, digest in versions if tonight.code.get(name, digest) != digest]
    if edited:
        return f"the file of {min(edited)} has changed, and both sides ran the same one"
    return ""


def _slow_on_both_sides(tonight: Outcome, first: Verdict, second: Verdict) -> str:
    """A digest cannot see an edit to a data file or to an extension's source, but the times still show a large one."""
    if not (tonight.case.code_names and first.base_seconds and second.new_seconds):
        return ""
    ratio = second.new_seconds / first.base_seconds
    if ratio >= LARGE_SLOWDOWN:
        return f"both sides take {ratio:.1f} times as long as before, so your own code may be the cause"
    return ""


def why_not_cleared(first: Verdict, second: Verdict, tonight: Run, repeated: Run, past_code: CodeVersions) -> str:
    """`first` is the verdict on `tonight`, and `second` that on `repeated`. Return "" if nothing is in the way."""
    outcome = tonight.outcomes[first.id]
    return (
        _other_conditions(tonight.environment_of(outcome), repeated.environment)
        or _edited_file(outcome, repeated.outcomes[first.id], past_code)
        or _slow_on_both_sides(outcome, first, second)
    )
