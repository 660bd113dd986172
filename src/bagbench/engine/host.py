"""Describes this machine's cores and free memory, and sets the environment that workers get."""

import os
import platform
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from bagbench.model.variant import Variant

# glibc otherwise moves both thresholds as it goes, and a large gradient then costs page faults in some
# processes and not in others.
RETAIN = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**46)}
if platform.machine() == "aarch64":  # From torch 2.10, tensors there come from mimalloc.
    RETAIN["MIMALLOC_PURGE_DELAY"] = "-1"
# glibc maps every block of 32 MiB or more anew, so any untuned program pays those page faults. Whether it pays for
# smaller blocks depends on the rest of its heap, which a worker does not have. `steady` times only the former.
STEADY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**46)}
ALLOCATOR_VARIABLES: dict[str, dict[str, str]] = {"retain": RETAIN, "steady": STEADY, "system": {}}
# An aligned allocation leaves slivers on both sides. glibc's caches of small chunks keep them from merging, so the
# freed block is too small to use again, and each process cycles through its own number of copies. Processes differed
# by 20% that way. Turning the caches off cures that, but costs a call a few microseconds, which is up to 18% of a small
# one. Only cases with large blocks therefore get such a worker.
_NO_SMALL_CACHES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
LARGE_BLOCK = 2**20  # From this size, reusing a block matters more than those microseconds.
_LOAD_SECONDS = 0.1  # Linux counts a core's use in ticks of up to 10 ms.
_BINDS_THREADS = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUP = Path("/proc/self/cgroup")
_TUNES_MALLOC = re.compile(r"(MALLOC_(MMAP|TRIM|TOP)|MIMALLOC_PURGE)_\w+=|(GLIBC_TUNABLES|LD_PRELOAD)=.*malloc")
_AFFECTS_SPEED = re.compile(
    r"(OMP|GOMP|KMP|MKL|MALLOC|MIMALLOC|ATEN|FBGEMM|THP)_\w+|LD_PRELOAD|GLIBC_TUNABLES|PYTORCH_\w*ALLOC_CONF|CUDA_LAUNCH_BLOCKING"
)

# The cores are read on import, because under OMP_PROC_BIND a later import of torch by the user's own test binds this
# thread to one core.
_CORES_AT_START = os.sched_getaffinity(0) if sys.platform == "linux" else set()


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


@contextmanager
def on_all_cores() -> Iterator[None]:
    """A process that starts in this block inherits every core that this one was given."""
    if sys.platform != "linux":
        yield
        return
    bound = os.sched_getaffinity(0)
    os.sched_setaffinity(0, bound | _CORES_AT_START if _BINDS_THREADS & os.environ.keys() else bound)
    try:
        yield
    finally:
        os.sched_setaffinity(0, bound)


def ranked_cores() -> list[int]:
    """List the cores we may use, idlest first, and a physical core's second thread only after every first one."""
    if sys.platform != "linux":
        return list(range(os.cpu_count() or 1))
    load = dict(enumerate(psutil.cpu_percent(interval=_LOAD_SECONDS, percpu=True)))
    seen: Counter[str] = Counter()
    place = {}
    with on_all_cores():
        cores = os.sched_getaffinity(0)
    for core in sorted(cores, key=lambda core: (load.get(core, 0) // 25, -core)):
        siblings = _read(Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")) or str(core)
        place[core] = seen[siblings]
        seen[siblings] += 1
    return sorted(place, key=place.__getitem__)


def sharing_cache_with_first(cores: Sequence[int]) -> list[int]:
    """Keep the cores that share the first one's largest cache, and so its memory. Where that is unknown, keep all."""

    def sharers(core: int) -> str:
        return _read(Path(f"/sys/devices/system/cpu/cpu{core}/cache/index3/shared_cpu_list"))

    of_first = sharers(cores[0])
    return [core for core in cores if sharers(core) == of_first]


def _cgroup_folders(root: Path, membership: Path) -> list[Path]:
    """List this process's control group and those above it, any of which may set a limit."""
    group = next((line[3:] for line in _read(membership).splitlines() if line.startswith("0::")), "/")
    relative = Path(group.lstrip("/"))
    return [root / folder for folder in (relative, *relative.parents)]


def cpu_quota(root: Path = _CGROUPS, membership: Path = _OWN_CGROUP) -> float | None:
    """Return the cores' worth of time that a container allows. It does not show in the number of cores."""
    limits = [_read(folder / "cpu.max").split() for folder in _cgroup_folders(root, membership)]
    limits.append([_read(root / "cpu" / f"cpu.cfs_{name}_us") for name in ("quota", "period")])
    return min((int(limit[0]) / int(limit[1]) for limit in limits if limit and limit[0].isdigit()), default=None)


def _cgroup_headroom(root: Path = _CGROUPS, membership: Path = _OWN_CGROUP) -> list[int]:
    """A container's limit does not show in the machine's free memory."""
    places = [(folder, "memory.max", "anon") for folder in _cgroup_folders(root, membership)]
    headroom = []
    for folder, limit_file, counter in [*places, (root / "memory", "memory.limit_in_bytes", "total_rss")]:
        if (limit := _read(folder / limit_file)).isdigit():
            used = re.search(rf"^{counter} (\d+)", _read(folder / "memory.stat"), re.MULTILINE)
            headroom.append(int(limit) - (int(used[1]) if used else 0))
    return headroom


def free_memory() -> int:
    return min([psutil.virtual_memory().available, *_cgroup_headroom()])


def cache_bytes(caches: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> int:
    """Return the size of the CPU's largest cache, or a usual size where the system does not tell."""
    sizes = (re.fullmatch(r"(\d+)K", _read(file)) for file in caches.glob("index*/size"))
    return max((int(size[1]) * 1024 for size in sizes if size), default=32 * 2**20)


def allocator_policy(wanted: str, variants: Sequence[Variant]) -> str:
    """A user who tunes malloc, on any variant, wants to see that setting and not ours."""
    settings = [
        f"{name}={value}" for variant in variants for name, value in {**os.environ, **variant.variables}.items()
    ]
    is_glibc = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
    return wanted if is_glibc and not any(map(_TUNES_MALLOC.match, settings)) else "system"


def worker_variables(variant: Variant, allocator: str, large_blocks: bool = False) -> dict[str, str]:
    hidden = ("PYTHONPATH", "PYTHONHOME") if variant.isolated else ()
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    # numpy would ask for huge pages on parts of the heap that tables later reuse, by the luck of the order.
    variables |= {"NUMPY_MADVISE_HUGEPAGE": "0", **ALLOCATOR_VARIABLES[allocator], **variant.variables}
    if large_blocks:
        variables["GLIBC_TUNABLES"] = ":".join(filter(None, [variables.get("GLIBC_TUNABLES"), _NO_SMALL_CACHES]))
    return variables


def recorded_variables(variant: Variant) -> Mapping[str, str]:
    return {
        **{name: value for name, value in os.environ.items() if _AFFECTS_SPEED.fullmatch(name)},
        **variant.variables,
    }


def noisy_settings(cpus: Path = Path("/sys/devices/system/cpu")) -> Iterator[str]:
    """Yield settings of this machine that are known to add noise, each with its cure."""
    governors = set(map(_read, cpus.glob("cpu*/cpufreq/scaling_governor"))) - {"performance", ""}
    if governors:
        yield f"The CPU governor is {min(governors)}. Fix the frequency: cpupower frequency-set -g performance."
    if _read(cpus / "intel_pstate/no_turbo") == "0" or _read(cpus / "cpufreq/boost") == "1":
        yield "Turbo boost is on, so speed follows temperature. Turn it off in intel_pstate/no_turbo or cpufreq/boost."
    if (quota := cpu_quota()) and quota < 2:
        yield f"The container's CPU quota of {quota:g} cores can stop a worker in mid-sample. Raise it to 2 or more."
    if (busy := sum(psutil.cpu_percent(interval=0.2, percpu=True)) / 100) > 0.5:
        yield f"Other programs keep {busy:.1f} cores busy. Stop them, or give bagbench its own cores with taskset."


def _cpu_name() -> str:
    if sys.platform == "darwin":  # Python calls every Apple chip "arm".
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        if name := subprocess.run(command, capture_output=True, text=True).stdout.strip():
            return name
    if model := re.search(r"^model name\s*:\s*(.+)", _read(Path("/proc/cpuinfo")), re.MULTILINE):
        return model[1]
    return platform.processor() or platform.machine()


def describe_machine() -> dict[str, object]:
    return {
        "cpu": _cpu_name(),
        "cores": os.cpu_count(),
        "cpu_quota": cpu_quota(),
        "memory": psutil.virtual_memory().total,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "host": platform.node(),
    }
