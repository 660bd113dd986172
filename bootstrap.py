"""Set up .venv if need be, then run the benchmarks or the tests in it. Needs only Python 3.10 or later.

    python bootstrap.py bench [pytest options]    pytest benchmarks --benchmark-only
    python bootstrap.py test [pytest options]     pytest tests, in three processes
    python bootstrap.py quick [pytest options]    the tests that take under a minute together
    python bootstrap.py setup                     only the set-up, with the tools for development

BAGBENCH_TORCH chooses another torch, as in BAGBENCH_TORCH=torch==2.14.1.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TESTED_TORCH = "torch==2.13.0"
QUICK_TESTS = (
    *("formats", "judge", "search", "sweeps", "project/test_style.py", "stats/test_trends.py"),
    *("suites/test_audit.py", "suites/test_axes.py", "suites/test_operators.py"),
)
# Tests often wait for a worker, so three processes keep two cores busy.
TASKS = {
    "bench": ["benchmarks", "--benchmark-only"],
    "test": ["tests", "--numprocesses=3", "--dist=worksteal"],
    "quick": [*(f"tests/{part}" for part in QUICK_TESTS), "--numprocesses=2", "--dist=worksteal"],
    "setup": None,
}


def set_up(extra: str) -> None:
    chosen = os.environ.get("BAGBENCH_TORCH")
    stamp = VENV / "bagbench-installed"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + f"{ROOT} {chosen}".encode()).hexdigest()
    if stamp.exists() and stamp.read_text() in (f"{wanted} {extra}", f"{wanted} dev"):
        return
    print(f"Installing into {VENV}", file=sys.stderr)
    if not (PYTHON.exists() and any(PYTHON.parent.glob("pip*"))):
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    has_torch = subprocess.run([PYTHON, "-m", "pip", "show", "torch"], capture_output=True).returncode == 0
    torch = [chosen] if chosen else [] if has_torch else [TESTED_TORCH]
    subprocess.run([PYTHON, "-m", "pip", "install", *torch, "--editable", f".[{extra}]"], cwd=ROOT, check=True)
    stamp.write_text(f"{wanted} {extra}")


def main(arguments: "list[str]") -> int:
    if not arguments or arguments[0] not in TASKS or sys.version_info < (3, 10):
        print(__doc__, file=sys.stderr)
        return 2
    try:
        set_up("histogram" if arguments[0] == "bench" else "dev")
    except subprocess.CalledProcessError:
        print("The set-up failed, for the reason above. Fix that and run this command again.", file=sys.stderr)
        return 2
    task = TASKS[arguments[0]]
    if task is None:
        return 0
    os.chdir(ROOT)
    command = [str(PYTHON), "-m", "pytest", *task, *arguments[1:]]
    if os.name == "posix":
        os.execv(PYTHON, command)  # so that Ctrl-C and kill reach pytest itself
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
