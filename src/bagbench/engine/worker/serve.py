"""The worker's end of the pipe, which reads one JSON request a line, and writes one marked JSON reply a line."""

import faulthandler
import gc
import json
import os
import signal
import sys

from bagbench.engine.protocol import REPLY_MARK, SUPERVISES, TIED_MARK, Request
from bagbench.lifetime import tie_to_parent


def serve(parent: int, role: list[str]) -> None:
    """With a `role`, this process is no worker, but serves the ranks of one."""
    tie_to_parent(parent)  # Where this does nothing, a worker ends at the end of its input.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business.
    if sys.platform == "linux":  # So is a hang-up, which the system sends when a job with a stopped worker is orphaned.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    faulthandler.enable()
    if role:
        gc.disable()
        from bagbench.engine.worker import ranks

        ranks.main(*role)
        os._exit(0)
    # A user's code may print or read, and must not reach the pipes.
    requests = os.fdopen(os.dup(0), encoding="ascii")
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    print(f"\n{TIED_MARK}", file=replies, flush=True)

    gc.disable()  # Collections would slow the import of torch, and later land in samples.
    from bagbench.engine.worker.handlers import Handlers
    from bagbench.engine.worker.supervisor import Supervisor

    handlers = Supervisor() if os.environ.pop(SUPERVISES, None) else Handlers()
    for line in requests:
        replies.write(f"\n{REPLY_MARK}{json.dumps(vars(handlers.answer(*Request.decode(line))))}\n")
        replies.flush()
    os._exit(0)
