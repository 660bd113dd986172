import itertools
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import bags, planted, small_bags

from bagbench import load_results
from bagbench.engine import host
from bagbench.engine.capacity import GpuRoom
from bagbench.engine.families import regroup
from bagbench.engine.groups import Group, Subject
from bagbench.engine.plan import Grouping, Plan
from bagbench.engine.pool import WorkerKey
from bagbench.engine.protocol import Prepare
from bagbench.engine.schedule import RANDOM, Quota, schedule
from bagbench.engine.worker.built_case import BuiltCase
from bagbench.engine.worker.process_state import ProcessState
from bagbench.model.case import Case
from bagbench.model.code import Code
from bagbench.model.samples import Outcome
from bagbench.model.settings import Settings
from bagbench.sweeps.files import load_sweep


def families_of(cases):
    subjects = [
        Subject(None, Outcome(case, exact={"peak_memory": 1}), 60, WorkerKey(origins=case.origins)) for case in cases
    ]
    groups = [Group(subject.case.id, [subject]) for subject in subjects]
    return [group.subjects for group in regroup(Plan(None, [], Settings(), Grouping.FAMILIES), groups, GpuRoom())]


def family_in_turns(subjects, settings, process, seed=0):
    RANDOM.seed(seed)
    return schedule(subjects, Plan(None, [], settings, Grouping.FAMILIES), Quota.of_process(settings, process))


def test_what_a_reader_of_default_compares_is_one_family_of_one_size_and_phase():
    cases = [case for case in load_sweep("default").cases if not case.on_cuda]
    families = families_of(cases)
    family_of = {subject.case.id: subject.outcome.family for members in families for subject in members}
    assert sorted(family_of) == sorted(case.id for case in cases)
    twins = [
        (case.id, twin.id)
        for case in cases
        for axis, value in (("sparse", True), ("mode", "max"), ("dtype", "bfloat16"), ("include_last_offset", True))
        if axis in case and case[axis] != value and (twin := case.with_values(**{axis: value})).id in family_of
    ]
    assert len(twins) > 60
    assert all(family_of[first] == family_of[second] is not None for first, second in twins if first != second)
    assert all(len({(member.case["rows"], member.case["phase"]) for member in members}) == 1 for members in families)


@pytest.mark.parametrize(("free", "sizes"), [(100e9, [3]), (5e9, [2, 1]), (2e9, [1, 1, 1])])
def test_a_family_never_risks_the_memory(monkeypatch, free, sizes):
    monkeypatch.setattr("bagbench.engine.host.free_memory", lambda: free)
    cases = [Case({"op": "embedding_bag", "rows": 4_000_000, "mode": mode}) for mode in ("sum", "mean", "max")]
    assert list(map(len, families_of(cases))) == sizes


@pytest.mark.parametrize(
    ("axes", "workers"),
    [
        ([{}, {"sparse": True}, {"dim": 8}], 1),
        ([{}, {"threads": 2}, {"threads": 2, "sparse": True}], 2),
        ([{}, {"impl": "compile"}, {"impl": "compile", "sparse": True}], 3),
        ([{}, {"impl": "mine:f"}, {"impl": "mine:g"}], 3),
    ],
)
def test_members_that_could_disturb_each_other_get_their_own_workers(axes, workers):
    cases = []
    for values in axes:
        code = {"impl": Code.parse(values["impl"])} if ":" in values.get("impl", "") else None
        cases.append(Case({"op": "embedding", **values}, code=code))
    (members,) = families_of(cases)
    assert len({subject.worker_key for subject in members}) == workers


NOTE_EACH_SAMPLE = """
frame = sys._getframe()
while frame and frame.f_code.co_name != "_take_samples": frame = frame.f_back
if frame:
    open("order", "a").write(f"{os.getpid()}:{rows} ")
    if rows == 13 and open("order").read().count(":13") > 5: ctypes.string_at(0)
time.sleep(0.0005 * (rows - 9))
"""


def test_members_take_turns_and_one_that_crashes_costs_the_others_nothing(cli, write_sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", planted(tmp_path / "site", NOTE_EACH_SAMPLE)["PYTHONPATH"])
    words = "--sweep", write_sweep(small_bags([10, 12, 13])), "--min-rounds", 16, "--out", "run.json"
    assert cli("run", *words, "--processes", 1).exit_code == 1
    frame = load_results("run.json").set_index("rows").sort_index()
    assert frame["status"].tolist() == ["measured", "measured", "failed"]
    assert frame["rounds"].tolist()[:2] == [16, 16] and frame["median"][12] > frame["median"][10]
    calls = [word.split(":") for word in Path("order").read_text().split()]
    turns = [rows for rows, _ in itertools.groupby(rows for pid, rows in calls if pid == calls[-1][0])]
    assert len(turns) >= 7 and set(turns) == {"10", "12"}
    assert len({entry["extra_info"]["family"] for entry in json.loads(Path("run.json").read_text())["benchmarks"]}) == 1


def subjects_with(*seconds_and_inputs):
    return [
        Subject(None, Outcome(case), 60, slot=slot, inputs=inputs, call_seconds=seconds, batches=8)
        for slot, (case, (seconds, inputs)) in enumerate(zip(bags(*range(1, 99)), seconds_and_inputs, strict=False))
    ]


@given(st.lists(st.tuples(st.floats(1e-6, 2.0), st.integers(0, 2)), min_size=1, max_size=6), st.integers())
def test_every_member_takes_all_its_samples_and_finishes_once_after_the_last(members, seed):
    subjects = subjects_with(*members)
    turns = family_in_turns(subjects, Settings(), 0, seed)
    for subject in subjects:
        places = [place for place, turn in enumerate(turns) if turn.subject is subject]
        assert sum(len(turns[place].rewarms) for place in places) >= 3
        (end,) = [place for place, turn in enumerate(turns) if subject in turn.finishes]
        assert end >= places[-1]


@pytest.mark.parametrize("first_reading", [0.6e-3, 1.6e-3, 3.5e-3, 5e-3])
def test_a_slow_first_reading_does_not_leave_a_member_on_cold_caches(first_reading):
    member, other = subjects_with((first_reading, 0), (1e-3, 1))
    turns = family_in_turns([member, other], Settings(), 1)
    assert min(turn.rewarms[0] for turn in turns if turn.subject is member) >= 4


def test_members_with_one_copy_of_the_inputs_alternate_sample_by_sample():
    turns = family_in_turns(subjects_with((1e-4, 0), (1.2e-4, 0)), Settings(), 0)
    assert {len(turn.rewarms) for turn in turns} == {1}
    assert all(first.subject is not second.subject for first, second in zip(turns[::2], turns[1::2], strict=True))


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [
        ({}, {"sparse": True}, True),
        ({}, {"dtype": "bfloat16"}, False),
        ({}, {"seed": 1}, False),
        ({"phase": "step"}, {"phase": "step", "sparse": True}, False),
    ],
)
def test_only_cases_that_read_equal_inputs_and_write_none_share_them(first, second, is_shared):
    held = [
        BuiltCase(Case({"op": "embedding_bag", "rows": 50, "bags": 4, **axes}), ProcessState.current())
        for axes in (first, second)
    ]
    for built in held:
        built.prepare(Prepare.of(built.case, [], check=True), imported_bytes=0)
    assert held[1].share_inputs(held[0]) == is_shared
    assert (len({built.operator.timed.tables[0].data_ptr() for built in held}) == 1) == is_shared
    for built in held:
        built.operator.recheck()
        built.release(lambda: None)


NOTE_OTHER_WORKERS = """
frame = sys._getframe()
while frame and frame.f_code.co_name != "_take_samples": frame = frame.f_back
if frame and frame is not getattr(sys, "last_request", None):
    import psutil
    sys.last_request = frame
    others = [process for process in psutil.Process().parent().children() if process.pid != os.getpid()]
    open("states", "a").write("".join(f"{process.status()} " for process in others))
"""


@pytest.mark.skipif(sys.platform != "linux" or len(host.ranked_cores()) < 2, reason="Workers start ahead only there.")
@pytest.mark.fresh_workers
def test_no_worker_imports_torch_while_another_is_timed(cli, write_sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", planted(tmp_path / "site", NOTE_OTHER_WORKERS)["PYTHONPATH"])
    sweep = write_sweep(small_bags(list(range(10, 19))))
    assert cli("run", "--sweep", sweep, "--processes", 3, "--max-time", 0.02, "--out", "run.json").exit_code == 0
    states = Path("states").read_text().split()
    assert "stopped" in states and states.count("running") <= len(states) / 10


@pytest.mark.parametrize("processes", [1, 2, 5, 6])
def test_no_set_of_processes_holds_half_of_the_samples(processes):
    (subject,) = subjects_with((1e-4, 0))
    settings = Settings.choose(processes)
    counts = [len(family_in_turns([subject], settings, n)[0].rewarms) for n in range(processes)]
    assert 8 * processes <= sum(counts) <= 9 * processes
    sets = (chosen for size in range(processes) for chosen in itertools.combinations(counts, size))
    assert all(2 * sum(chosen) != sum(counts) for chosen in sets)
