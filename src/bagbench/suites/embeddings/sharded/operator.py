"""On rank 0, this operator stands for the whole sharded layer."""

import hashlib
import random
import statistics
from functools import partial

from bagbench.engine.worker.ranks import leader_of
from bagbench.model.metric import EXCHANGE_TIME, LOOKUP_TIME, WALL
from bagbench.model.operator import Operator, WrongResult
from bagbench.suites.embeddings.placing.of_case import ranks_of_tables
from bagbench.suites.embeddings.sharded.shard import LayerShard, seconds_alone
from bagbench.suites.embeddings.tables import Spec


class ShardedLayer(Operator):
    """Each rank checks its own tables against the reference. The exchange only moves values, so it must be exact."""

    def __init__(self, case: Spec) -> None:
        self.case = case
        self._leader = leader_of(case["ranks"])
        is_measured = case["placement"] == "measured"
        rank_of = ranks_of_tables(case, [seconds_alone(case, number) for number in range(case["tables"] * is_measured)])
        self.chosen = {"placement": rank_of} if is_measured else {}
        self._leader.build(LayerShard, {**case, "rank_of": rank_of})
        counts, digests, lookups, moved = zip(*self._leader.everywhere("describe"), strict=True)
        self.calls = [partial(self._leader.run, call) for call in range(counts[0])]
        self.digest = hashlib.sha256(
            repr(sorted(own for rank in digests for own in rank.items())).encode()
        ).hexdigest()[:16]
        self.lookups = sum(lookups)
        self.bytes_moved = sum(moved)

    def _check(self, is_first: bool) -> None:
        self._leader.everywhere("check_tables", is_first)
        call = random.SystemRandom().randrange(len(self.calls))
        batches = len(self.calls) // (2 if self.case["phase"] == "step" else 1)
        sent, received = zip(*self._leader.everywhere("fingerprints", call % batches), strict=True)
        for (table, rank), fingerprint in (item for own in sent for item in own.items()):
            if received[rank][table, rank] != fingerprint:
                raise WrongResult(f"the exchange did not give rank {rank} its slice of the output of table {table}")
        if self.case["phase"] != "forward":
            self._leader.everywhere("check_gradients", call)

    def check(self) -> None:
        self._check(is_first=True)

    def recheck(self) -> None:
        self._check(is_first=False)

    def own_times(self, calls: int) -> dict[str, float]:
        by_call = list(zip(*(times[-calls:] for times in self._leader.everywhere("take_times")), strict=True))
        whole, lookup = (statistics.fmean(max(rank[part] for rank in call) for call in by_call) for part in (0, 1))
        times = {"seconds": whole, LOOKUP_TIME.name: lookup, EXCHANGE_TIME.name: whole - lookup}
        # The ranks wait for their GPUs around each exchange, so only the wall time is known.
        return times if self.case["device"] == "cpu" else times | {WALL.name: whole, "launch_gaps": True}
