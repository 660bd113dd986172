"""The exit status, the headline and the gate's rules, as tables of verdicts."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support.helpers import bags

from bagbench.formats.verdict_files import read_verdicts, to_json
from bagbench.judge.gate import after_confirmation, can_be_confirmed, unconfirmed, worst_of_each
from bagbench.judge.status import exit_status
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.verdict import Kind, Reason, Verdict
from bagbench.render.headline import headline
from bagbench.render.junit import to_junit


def timed(kind, ratio, low=None, high=None, reason=Reason.MEASURED):
    return Verdict("case", kind, reason, ratio, low, high, threshold=0.05)


def undecided(ratio, low=None, high=None, reason=Reason.NOISY):
    return timed(Kind.INCONCLUSIVE, ratio, low, high, reason)


def other_inputs(ratio):
    return Verdict("case", Kind.INCONCLUSIVE, Reason.INPUTS_DIFFER, base_seconds=1.0, new_seconds=ratio)


V = {
    "same": timed(Kind.SAME, 1.0, 0.98, 1.02),
    "faster": timed(Kind.FASTER, 0.2, 0.1, 0.3),
    "slower": timed(Kind.SLOWER, 1.3, 1.2, 1.4),
    "accepted": timed(Kind.ACCEPTED, 3.0, 2.9, 3.1),
    "noisy": undecided(1.02, 0.9, 1.2),
    "noisy_below": undecided(0.95, 0.85, 1.04),
    "noisy_1.49x": undecided(1.49, 0.9, 2.4),
    "noisy_1.5x": undecided(1.5, 0.9, 2.5),
    "noisy_speed_up": undecided(0.3, 0.05, 1.8),
    "few_pairs": undecided(1.1, 0.9, 1.3, Reason.TOO_FEW_PAIRS),
    "one_process_9.7x": undecided(9.7, reason=Reason.ONE_PROCESS),
    "unconfirmed": undecided(1.2, 0.9, 1.5, Reason.CONFIRMATION_BROKE),
    "other_inputs": other_inputs(1.1),
    "other_inputs_3x": other_inputs(3.0),
    "failed": Verdict("case", Kind.FAILED, Reason.FAILS),
    "lost": Verdict("case", Kind.UNSUPPORTED, Reason.NOW_UNSUPPORTED),
    "accepted_lost": Verdict("case", Kind.ACCEPTED, Reason.NOW_UNSUPPORTED),
    "skipped": Verdict("case", Kind.UNSUPPORTED, Reason.NOW_SKIPPED),
    "never_ran": Verdict("case", Kind.UNSUPPORTED, Reason.NEVER_RAN),
    "not_reached": Verdict("case", Kind.INCONCLUSIVE, Reason.NOT_REACHED),
    "base_not_reached": Verdict("case", Kind.INCONCLUSIVE, Reason.BASE_NOT_REACHED),
    "added": Verdict("case", Kind.ADDED, Reason.ONLY_IN_NEW),
    "removed": Verdict("case", Kind.REMOVED, Reason.ONLY_IN_BASE),
}

# The verdicts, their status, and their status under --strict.
STATUSES = [
    ("same faster accepted", 0, 0),
    ("same added removed never_ran accepted_lost", 0, 0),
    ("same noisy", 0, 3),
    ("same noisy_1.49x", 0, 3),
    ("same noisy_speed_up", 0, 3),
    ("same other_inputs", 0, 3),
    ("same slower", 1, 1),
    ("same failed", 1, 1),
    ("same lost", 1, 1),
    ("same noisy_1.5x", 3, 3),
    ("same one_process_9.7x", 3, 3),
    ("same other_inputs_3x", 3, 3),
    ("same skipped", 3, 3),
    ("same not_reached", 3, 3),
    ("same base_not_reached", 3, 3),
    ("same unconfirmed", 3, 3),
    ("added removed never_ran", 2, 2),
    ("other_inputs", 2, 3),
    ("slower skipped noisy", 1, 1),
    ("lost not_reached", 1, 1),
    ("failed removed", 1, 1),
    ("skipped added", 3, 3),
]


def verdict_set(names, strict=False):
    """Every note is misleading, since nothing may depend on one."""
    cases = bags(*range(1, len(names.split()) + 1))
    note = "ran in the base run, now unsupported: there is no device"
    records = [replace(V[name], id=case.id, note=note) for name, case in zip(names.split(), cases, strict=True)]
    return VerdictSet(records, {case.id: case for case in cases}, [], "base", "new", "", strict=strict)


@pytest.mark.parametrize("strict", [False, True], ids=["", "strict"])
@pytest.mark.parametrize(("names", "usual", "when_strict"), STATUSES)
def test_the_status_and_the_files_agree(names, usual, when_strict, strict, tmp_path):
    verdicts, expected = verdict_set(names, strict), when_strict if strict else usual
    assert exit_status(verdicts.records, strict) == expected

    suite = ElementTree.fromstring(to_junit(verdicts)).find("testsuite")
    assert (int(suite.get("failures")) + int(suite.get("errors")) > 0) == (expected in (1, 3))

    (tmp_path / "verdicts.json").write_text(to_json(verdicts))
    stored = read_verdicts(tmp_path / "verdicts.json")
    assert (stored.records, stored.exit_status) == (verdicts.records, expected)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("same same faster", "No regression: 1 faster, 2 same"),
        ("same accepted", "No new regression: 1 accepted, 1 same"),
        ("same noisy", "No regression shown: 1 same, 1 inconclusive"),
        (
            "same noisy noisy never_ran never_ran",
            "Undecided: 1 same, 2 inconclusive, 2 unsupported. `bagbench ab` would settle them.",
        ),
        ("few_pairs", "Undecided: 1 inconclusive. A larger --budget would settle it."),
        ("slower slower slower noisy", "Regression: 3 slower, 1 inconclusive"),
        ("same lost", "Failure: 1 same, 1 unsupported. 1 case that ran in the base became unsupported."),
        ("same skipped skipped", "No answer: 1 same, 2 unsupported. 2 cases that ran in the base had to be skipped."),
        (
            "same not_reached not_reached",
            "Undecided, no answer: 1 same, 2 inconclusive. The new run did not reach 2 cases. "
            "A whole run would settle them.",
        ),
        (
            "same one_process_9.7x",
            "No answer: 1 same, 1 inconclusive. 1 case looked 1.5x slower or more. `bagbench ab` would settle it.",
        ),
        ("added removed", "Nothing could be compared: 1 added, 1 removed"),
    ],
)
def test_the_headline_claims_only_what_was_shown(names, expected):
    assert headline(verdict_set(names).records) == expected


def test_the_headline_names_strictness_as_the_cause():
    assert headline(verdict_set("same noisy").records, strict=True).startswith(
        "No answer: 1 same, 1 inconclusive. --strict"
    )


@pytest.mark.parametrize(
    ("first", "second", "kind", "ratio", "status"),
    [
        ("slower", "same", Kind.SAME, 1.0, 0),
        ("slower", "faster", Kind.FASTER, 0.2, 0),
        ("slower", "noisy_below", Kind.INCONCLUSIVE, 0.95, 0),
        ("slower", "accepted", Kind.ACCEPTED, 3.0, 0),
        ("slower", "noisy", Kind.SLOWER, 1.3, 1),
        ("slower", "noisy_speed_up", Kind.SLOWER, 1.3, 1),
        ("slower", "one_process_9.7x", Kind.SLOWER, 1.3, 1),
        ("slower", "never_ran", Kind.SLOWER, 1.3, 1),
        ("slower", "added", Kind.SLOWER, 1.3, 1),
        ("slower", "accepted_lost", Kind.SLOWER, 1.3, 1),
        ("slower", "failed", Kind.FAILED, None, 1),
        ("noisy_1.5x", "same", Kind.SAME, 1.0, 0),
        ("noisy_1.5x", "few_pairs", Kind.INCONCLUSIVE, 1.5, 3),
        ("noisy_1.5x", "slower", Kind.SLOWER, 1.3, 1),
        ("noisy_1.49x", "few_pairs", Kind.INCONCLUSIVE, 1.49, 0),
        ("noisy_1.49x", "noisy_1.5x", Kind.INCONCLUSIVE, 1.5, 3),
        ("noisy_1.49x", "lost", Kind.UNSUPPORTED, None, 1),
        ("other_inputs_3x", "few_pairs", Kind.INCONCLUSIVE, None, 3),
    ],
)
def test_only_an_interval_below_the_threshold_clears_a_suspect(first, second, kind, ratio, status):
    final = after_confirmation(V[first], V[second])
    assert (final.kind, final.ratio, exit_status([V["same"], final])) == (kind, ratio, status)


def test_who_is_a_suspect():
    suspects = {name for name, verdict in V.items() if can_be_confirmed(verdict)}
    assert suspects == {
        *("slower", "noisy_1.49x", "noisy_1.5x", "few_pairs", "one_process_9.7x", "unconfirmed", "other_inputs_3x")
    }
    assert not can_be_confirmed(replace(V["slower"], foreign=True))


@pytest.mark.parametrize(("first", "status"), [("slower", 1), ("noisy_1.49x", 3)])
def test_a_broken_confirmation_is_never_green(first, status):
    assert exit_status([unconfirmed(V[first])]) == status


@pytest.mark.parametrize(
    ("worse", "milder"),
    [
        ("failed", "slower"),
        ("slower", "noisy_1.5x"),
        ("lost", "accepted_lost"),
        ("lost", "never_ran"),
        ("skipped", "never_ran"),
        ("not_reached", "removed"),
        ("other_inputs_3x", "same"),
        ("noisy_1.49x", "accepted"),
        ("accepted", "same"),
        ("same", "added"),
        ("same", "base_not_reached"),
        ("base_not_reached", "added"),
    ],
)
def test_which_of_two_bases_gives_the_verdict(worse, milder):
    assert worst_of_each([V[worse], V[milder]]) == worst_of_each([V[milder], V[worse]]) == [V[worse]]
