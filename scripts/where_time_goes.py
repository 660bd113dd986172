"""Runs a bagbench command, and shows how long it waited for each kind of request. Use an idle machine.

python scripts/where_time_goes.py ab --sweep default --base PYTHON --new PYTHON
"""

import sys
import time
from collections import Counter

from bagbench.cli import main
from bagbench.engine.process import Worker
from bagbench.engine.protocol import Prepare, Samples

seconds = Counter()
counts = Counter()
receive = Worker.receive


def timed_receive(worker, request, timeout):
    name = type(request).__name__
    if isinstance(request, Prepare) and request.check:
        name += " and check"
    start = time.perf_counter()
    try:
        reply = receive(worker, request, timeout)
    finally:
        seconds[name] += time.perf_counter() - start
        counts[name] += 1
    if isinstance(reply, Samples):
        seconds["  of which timed"] += reply.elapsed
    return reply


if __name__ == "__main__":
    Worker.receive = timed_receive
    began = time.perf_counter()
    try:
        main(sys.argv[1:])
    finally:
        total = time.perf_counter() - began
        timed = seconds.pop("  of which timed", 0.0)
        seconds["the parent's own work"] = total - seconds.total()
        for name, spent in seconds.most_common():
            print(f"{spent:7.1f} s {counts[name]:7} {name}")
        print(f"{total:7.1f} s in all, of which {timed:.1f} s were timed calls")
