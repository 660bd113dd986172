"""A stored run's `machine_info` and `commit_info`.

Both have the keys and values of pytest-benchmark's own files, since its tools read our runs. It has no public call for
them, so they are gathered here, and tests/plugin/test_provenance.py holds the two equal.
"""

import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any


def machine_info() -> dict[str, Any]:
    import cpuinfo

    return {
        "node": platform.node(),
        "processor": platform.processor(),
        "machine": platform.machine(),
        "python_compiler": platform.python_compiler(),
        "python_implementation": platform.python_implementation(),
        "python_implementation_version": platform.python_version(),
        "python_version": platform.python_version(),
        "python_build": platform.python_build(),
        "release": platform.release(),
        "system": platform.system(),
        "cpu": cpuinfo.get_cpu_info() or {},
    }


def _output(command: str) -> str:
    return subprocess.check_output(command.split(), stderr=subprocess.STDOUT, text=True).strip()


def _project_name() -> str:
    """Return the last word of the remote's address, or else the name of the current folder."""
    for command in ("git config --local remote.origin.url", "hg path default"):
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            if words := re.sub(r"[/:\\]|\.git", " ", _output(command)).split():
                return words[-1]
    return Path.cwd().name


def _is_inside(marker: str) -> bool:
    return any((folder / marker).exists() for folder in (Path.cwd(), *Path.cwd().parents))


def _git_commit() -> dict[str, Any]:
    branch = _output("git rev-parse --abbrev-ref HEAD")
    return {
        "id": _output("git rev-parse HEAD"),
        "time": _output("git show -s --pretty=format:%cI"),
        "author_time": _output("git show -s --pretty=format:%aI"),
        "dirty": _output("git describe --dirty --always").endswith("-dirty"),
        "branch": "(detached head)" if branch == "HEAD" else branch,
    }


def _mercurial_commit() -> dict[str, Any]:
    revision = _output("hg id --id --debug")
    return {
        "id": revision.removesuffix("+"),
        "time": _output("hg tip --template {date|rfc3339date}"),
        "dirty": revision.endswith("+"),
        "branch": _output("hg branch"),
    }


def commit_info() -> dict[str, Any]:
    """Describe the checkout that holds the current folder. A broken checkout must not cost the run."""
    commit = {
        "id": "unversioned",
        "time": None,
        "author_time": None,
        "dirty": False,
        "project": _project_name(),
        "branch": "(unknown)",
    }
    try:
        if _is_inside(".git"):
            return commit | _git_commit()
        if _is_inside(".hg"):
            return commit | _mercurial_commit()
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        return commit | {"id": "unknown", "error": repr(error)}
    return commit
