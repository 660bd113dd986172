import itertools

import numpy as np
import pytest
import torch


@pytest.fixture(scope="module")
def one_thread():
    """As in a worker. On a busy machine a second thread also makes these small calls far slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def seeded(monkeypatch):
    """A recheck draws its batches from the system's entropy. Here each draws from the next seed."""
    seeds = itertools.count()
    real = np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed=None: real(next(seeds) if seed is None else seed))
