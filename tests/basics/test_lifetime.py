import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from support.helpers import has_ended, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can tie a process to its parent.")

COMMAND = """
import subprocess, sys, time
subprocess.Popen([sys.executable, "-c", sys.argv[1]])
time.sleep(60)
"""
# The descendants are a plain one, an orphan that has left the session and ignores SIGTERM, and a fork.
CHILD = """
import os, subprocess, sys, time
from bagbench.lifetime import tie_to_parent
tie_to_parent(os.getppid())
plain = subprocess.Popen(["sleep", "60"]).pid
orphan = subprocess.check_output("trap '' TERM; sleep 60 >&- & echo $!", shell=True, env={}, start_new_session=True)
fork = os.fork()
if fork == 0:
    time.sleep(60)
    os._exit(0)
print(os.getpid(), plain, int(orphan), fork, flush=True)
sys.stdin.readline()
"""


@pytest.mark.parametrize(
    "ending", ["command killed", "command killed while child stopped", "child killed", "child ends"]
)
def test_no_descendant_outlives_the_child_or_the_command(ending):
    words = [sys.executable, "-c", COMMAND, CHILD]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        processes = [psutil.Process(int(pid)) for pid in command.stdout.readline().split()]
        try:
            child = processes[0]
            assert not any(map(has_ended, processes))
            if ending.endswith("stopped"):
                child.send_signal(signal.SIGSTOP)
            if ending.startswith("command"):
                command.kill()
            elif ending == "child killed":
                child.kill()
            else:
                command.stdin.close()
            wait_for(lambda: all(map(has_ended, processes)))
            if ending.startswith("child"):
                assert command.poll() is None
        finally:
            command.kill()
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_a_tied_process_gains_no_child_or_thread_and_stays_in_its_job():
    code = "import os, bagbench.lifetime as lifetime; lifetime.tie_to_parent(os.getppid()); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        process = psutil.Process(child.pid)
        assert process.children() == []
        assert process.num_threads() == 1
        assert os.getpgid(child.pid) == os.getpgrp()
        child.communicate(b"\n")
