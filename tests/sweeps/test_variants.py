import pytest
from support.helpers import bags, simulated_run
from support.own_code import EXAMPLES, Inspector

from bagbench import InputError
from bagbench.judge.comparison import Comparison
from bagbench.judge.thresholds import Thresholds
from bagbench.model.environment import Environment
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.variant import Variant
from bagbench.render.side_names import side_names
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.overrides import with_overrides

SWEEP = """
[[sweep]]
op = "embedding_bag"
mode = ["sum", "max"]

[[sweep]]
op = "embedding"
sparse = [false, true]
"""


@pytest.fixture
def paired(write_sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(EXAMPLES["mine.py"])
    return lambda base, new: with_overrides(load_sweep(write_sweep(SWEEP)), base.split(), new.split(), Inspector())


def differences(sweep):
    pairs = ((sweep.case_for("base", case), case) for case in sweep.cases)
    return [{axis: (base.get(axis), new[axis]) for axis in new if base.get(axis) != new[axis]} for base, new in pairs]


@pytest.mark.parametrize(
    ("base", "new", "count", "difference"),
    [
        ("", "dtype=BFloat16", 4, {"dtype": ("float32", "bfloat16")}),
        ("threads=2", "", 4, {"threads": (2, 1)}),
        ("rows=1e3", "rows=2_000 dim=8", 4, {"rows": (1000, 2000), "dim": (64, 8)}),
        ("sparse=false", "sparse=true", 2, {"sparse": (False, True)}),
        ("", "sparse=true", 2, {"sparse": (False, True)}),
        ("mode=sum", "mode=mean", 1, {"mode": ("sum", "mean")}),
        ("impl=eager", "impl=mine.py:my_bag", 2, {"impl": ("eager", "mine.py:my_bag")}),
    ],
)
def test_the_sides_differ_in_exactly_what_was_set(paired, base, new, count, difference):
    assert differences(paired(base, new)) == [difference] * count


def test_what_cannot_be_paired_is_counted_with_its_reason(paired):
    assert paired("sparse=false", "sparse=true").dropped == {"mode max has no sparse gradient": 1}
    assert paired("", "impl=mine.py:my_bag").dropped == {"the function has the signature of another operator": 2}


def test_a_gpu_that_a_side_names_is_required(paired):
    assert paired("", "device=cuda").required_devices == {"cuda"}


@pytest.mark.parametrize(
    ("base", "new", "message"),
    [
        ("", "dtpye=float16", "no selected case has an axis 'dtpye'.*dtype"),
        ("", "dtype=float8", "--new-set dtype.*float16"),
        ("dtype", "", "--base-set 'dtype': write AXIS=VALUE"),
        ("dim=8 dim=16", "", "gives dim twice"),
        ("", "mode=mean", "several values of mode.*--base-set mode=VALUE"),
        ("", "impl=gone.py:f", "no such file"),
        ("phase=backward", "phase=backward impl=int8", "No case.*only a forward phase"),
    ],
)
def test_a_wrong_override_names_its_cause(paired, base, new, message):
    with pytest.raises(InputError, match=message):
        paired(base, new)


@pytest.mark.parametrize(
    ("base", "new", "torch", "names"),
    [
        ({}, {"overrides": ("dtype=float16",)}, "2.13.0", ["dtype=float32", "dtype=float16"]),
        ({"overrides": ("dim=8",)}, {"overrides": ("dim=8",)}, "2.14.1", ["torch 2.13.0", "torch 2.14.1"]),
        ({}, {"variables": {"A": "1"}}, "2.13.0", ["no A", "A=1"]),
        ({"label": "before"}, {}, "2.14.1", ["before", "torch 2.14.1"]),
        ({}, {}, "2.13.0", ["", ""]),
    ],
)
def test_sides_are_named_by_what_differs(paired, base, new, torch, names):
    outcomes = {case.id: Outcome(case) for case in paired("", "").cases}
    runs = [Run(outcomes, environment=Environment(torch=version)) for version in ("2.13.0", torch)]
    assert side_names([Variant("base", **base), Variant("new", **new)], runs) == names


@pytest.mark.parametrize(("overrides", "kind"), [((), "added"), (("impl=mine.py:wrong",), "failed")])
def test_a_base_that_fails_is_a_failure_unless_the_new_side_is_its_repair(overrides, kind):
    base, new = (simulated_run(bags(10), seed, pairing="p") for seed in (1, 2))
    base.overrides = overrides
    base.outcomes[bags(10)[0].id].give_up("failed", "wrong result")
    assert [verdict.kind.value for verdict in Comparison(base, new, Thresholds()).verdicts] == [kind]
