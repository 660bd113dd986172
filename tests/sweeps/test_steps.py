"""A sweep that describes a model: its keys, and how often each case counts in a step."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagbench.errors import InputError
from bagbench.model.step import ModelTable, Use
from bagbench.sweeps.files import load_sweep
from bagbench.workflows.run_request import ChosenSettings

BLOCK = '[[sweep]]\nop = "embedding"\nphase = ["forward", "backward", "step"]\n'


def test_a_models_step_times_the_page_faults_of_large_blocks_unless_the_user_chooses(write_sweep):
    assert ChosenSettings().completed(load_sweep(write_sweep(BLOCK))).allocator == "retain"
    model = load_sweep(write_sweep(f"step_seconds = 0.05\n{BLOCK}"))
    assert ChosenSettings().completed(model).allocator == "steady"
    assert ChosenSettings(allocator="retain").completed(model).allocator == "retain"


def test_the_keys_change_no_case_and_a_sweep_without_them_has_no_step(write_sweep):
    plain = load_sweep(write_sweep(BLOCK))
    model = load_sweep(write_sweep(f'step_seconds = 0.05\n{BLOCK}name = ["a", "b"]\ncalls_per_step = 2\n'))
    assert plain.step is None
    assert model.cases == plain.cases
    assert model.step.seconds == 0.05
    assert [(table.name, table.calls) for table in model.step.tables] == [("a", 2), ("b", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"step_seconds = 0\n{BLOCK}", "step_seconds"),
        (f"step_seconds = nan\n{BLOCK}", "step_seconds"),
        (f'step_seconds = "44 ms"\n{BLOCK}', "such as 0.044"),
        (f"{BLOCK}step_seconds = 1", "above a file's first"),
        (f"{BLOCK}calls_per_step = -1", "calls_per_step"),
        (f"{BLOCK}calls_per_step = [1, 2]", "one number of calls"),
        (f'{BLOCK}name = "a\\nb"', "one line of text"),
        (f"{BLOCK}tied = 3", "tied"),
    ],
)
def test_a_wrong_key_is_named(write_sweep, text, message):
    with pytest.raises(InputError, match=message):
        load_sweep(write_sweep(text))


@given(st.lists(st.floats(0.01, 50), min_size=1, max_size=3))
def test_each_call_counts_once_and_the_update_at_most_once(calls):
    phases = "forward", "backward", "step"
    uses = [Use("a", count, {phase: f"{phase} {size}" for phase in phases}) for size, count in enumerate(calls)]
    table = ModelTable("a", uses)
    weights = table.weights(table.ids)
    assert sum(weights[use.ids["step"]] for use in uses) == pytest.approx(min(sum(calls), 1))
    for use in uses:
        for part in ("forward", "backward"):
            assert weights[use.ids["step"]] + weights.get(use.ids[part], 0) == pytest.approx(use.calls)
