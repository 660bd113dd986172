"""What a killed call leaves of a trace is cleared by the next, and what a live one holds is not."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.helpers import DATA

TRACE = DATA / "traces" / "trace_t24_bs512.pt.gz"
PREPARE = ["trace", "prepare", "--data", TRACE, "--out-dir", "out", "--T-range", "5,9"]
WAIT = "print(flush=True) or input()"


@contextmanager
def killed_afterwards(code, *words, env=None):
    """The block runs while a process waits where `code` says WAIT."""
    command = [sys.executable, "-c", code, *map(str, words)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield
        finally:
            process.kill()


def test_prepare_clears_the_files_of_a_killed_call_only(cli):
    imports = "from bagbench import cli; import bagbench.suites.embeddings.traces.preparing as t"
    code = f"{imports}; t._survey = lambda *_: {WAIT}; cli.main()"
    with killed_afterwards(code, *PREPARE):
        (scratch,) = Path("out").iterdir()
        assert (cli(*PREPARE).exit_code, (scratch / "data.pt").exists()) == (0, True)
    assert scratch.exists()
    cli(*PREPARE)
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "data.pt",
        "table_configs.json",
        "test.txt",
        "train.txt",
    ]


def test_a_replay_clears_the_tables_of_a_killed_call_only(write_sweep, tmp_path):
    sweep = write_sweep(f'[[sweep]]\nop = "embedding"\ntrace = "{TRACE}"\ntrace_tables = 3')
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    code = "import sys; from bagbench.sweeps.files import load_sweep; load_sweep(sys.argv[1])"
    env = {**os.environ, "TMPDIR": str(temporary)}
    with killed_afterwards(f"{code}; {WAIT}", sweep, env=env):
        (table,) = temporary.rglob("*.npz")
        subprocess.run([sys.executable, "-c", code, sweep], env=env, check=True)
        assert list(temporary.rglob("*.npz")) == [table]
    subprocess.run([sys.executable, "-c", code, sweep], env=env, check=True)
    assert list(temporary.iterdir()) == []
