"""The operator that, on rank 0, stands for the whole sharded layer."""

import hashlib
import random
import statistics
from functools import partial

from bagbench.engine.worker.ranks import leader_of
from bagbench.model.metric import EXCHANGE_TIME, LOOKUP_TIME, WALL
from bagbench.model.operator import Operator, WrongResult
from bagbench.suites.embeddings.placing.of_case import ranks_of_tables
from bagbench.suites.embeddings.sharded.shard import LayerShard, ShardFacts, seconds_alone
from bagbench.suites.embeddings.tables import Spec


class ShardedLayer(Operator):
    """Each rank checks its own tables against the reference. The exchange only moves values, so it must be exact."""

    def __init__(self, case: Spec) -> None:
        self.case = case
        self._leader = leader_of(case["ranks"])
        if case["placement"] == "measured":
            rank_of = ranks_of_tables(case, [seconds_alone(case, number) for number in range(case["tables"])])
            self.chosen = {"placement": rank_of}
        else:
            rank_of = ranks_of_tables(case)
            self.chosen = {}
        self._leader.build(LayerShard, {**case, "rank_of": rank_of})
        shards: list[ShardFacts] = self._leader.everywhere("describe")
        self.calls = [partial(self._leader.run, call) for call in range(shards[0].call_count)]
        table_digests = sorted(item for shard in shards for item in shard.digests.items())
        self.digest = hashlib.sha256(repr(table_digests).encode()).hexdigest()[:16]
        self.lookups = sum(shard.lookups for shard in shards)
        self.bytes_moved = sum(shard.bytes_moved for shard in shards)

    def _check_exchange(self, batch: int) -> None:
        sent_by_rank, received_by_rank = zip(*self._leader.everywhere("fingerprints", batch), strict=True)
        for sent in sent_by_rank:
            for (table, rank), fingerprint in sent.items():
                if received_by_rank[rank][table, rank] != fingerprint:
                    raise WrongResult(f"the exchange did not give rank {rank} its slice of the output of table {table}")

    def _check(self, is_first: bool) -> None:
        self._leader.everywhere("check_tables", is_first)
        call = random.SystemRandom().randrange(len(self.calls))
        batches = len(self.calls)
        if self.case["phase"] == "step":  # Each batch has a step, and a second one that undoes it.
            batches //= 2
        self._check_exchange(call % batches)
        if self.case["phase"] != "forward":
            self._leader.everywhere("check_gradients", call)

    def check(self) -> None:
        self._check(is_first=True)

    def recheck(self) -> None:
        self._check(is_first=False)

    def own_times(self, calls: int) -> dict[str, float]:
        """Return the means over the latest calls. A call takes as long as its slowest rank."""
        by_rank = [times[-calls:] for times in self._leader.everywhere("take_times")]
        by_call = list(zip(*by_rank, strict=True))
        whole = statistics.fmean(max(whole for whole, _ in ranks) for ranks in by_call)
        lookup = statistics.fmean(max(lookup for _, lookup in ranks) for ranks in by_call)
        times = {"seconds": whole, LOOKUP_TIME.name: lookup, EXCHANGE_TIME.name: whole - lookup}
        if self.case["device"] != "cpu":
            # The ranks wait for their GPUs around each exchange, so only the wall time is known.
            times |= {WALL.name: whole, "launch_gaps": True}
        return times
