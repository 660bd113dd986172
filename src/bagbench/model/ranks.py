"""Tells where the ranks of a case live."""

import os

JOINS_TORCHRUN = "BAGBENCH_JOINS_TORCHRUN"  # `run` sets this variable for its workers, if torchrun started it.


def joins_torchrun() -> bool:
    return JOINS_TORCHRUN in os.environ


def ranks_on_this_host(ranks: int) -> int:
    return min(ranks, int(os.environ["LOCAL_WORLD_SIZE"])) if joins_torchrun() else ranks
