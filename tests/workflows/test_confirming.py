import pytest

from bagbench.model.case import Case
from bagbench.model.finding import Finding, FindingKind
from bagbench.model.samples import Outcome, Replicate
from bagbench.model.verdict import Kind, Reason, Verdict
from bagbench.workflows import confirming


@pytest.mark.parametrize(("threads", "preempted", "is_confirmed"), [(2, 0.4, False), (2, 0.01, True), (1, 0.4, True)])
def test_several_threads_on_a_busy_machine_stay_a_suspect(threads, preempted, is_confirmed):
    case = Case({"op": "embedding", "rows": 10, "threads": threads})
    outcome = Outcome(case, "measured", replicates=[Replicate(0, [1e-4], {}, preempted=preempted)])
    figures = {"ratio": 13.0, "low": 4.0, "high": 50.0, "base_seconds": 1e-5, "new_seconds": 1.3e-4}
    verdict = Verdict(case.id, Kind.SLOWER, Reason.MEASURED, **figures)
    results = confirming.Confirmations()
    candidate = Finding(FindingKind.SLOWER, case, [], "")
    confirming._sort_in(candidate, verdict, confirming._had_threads_held_up([outcome]), results)
    assert (len(results.findings), len(results.suspects)) == ((1, 0) if is_confirmed else (0, 1))
