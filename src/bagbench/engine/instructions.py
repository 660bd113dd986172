"""Counts the instructions of cases, by function, in workers that run under valgrind's callgrind."""

import re
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from bagbench.engine import host
from bagbench.engine.process import Worker
from bagbench.engine.protocol import CountInstructions, DescribeBuild, Prepare, Release
from bagbench.model.case import Case
from bagbench.model.variant import Variant

HOW_TO_GET_VALGRIND = (
    "Counting instructions needs valgrind: apt install valgrind, or conda install -c conda-forge valgrind."
)
_TIMEOUT = 1800.0  # Importing a CUDA build of torch under valgrind takes many minutes.
_OPTIONS = (
    *("--tool=callgrind", "--instr-atstart=no", "--zero-before=getpgrp", "--dump-before=getsid"),
    *("--compress-strings=no", "--compress-pos=no", "--separate-recs=1"),
)


@dataclass(frozen=True)
class Counts:
    by_function: Mapping[str, float]  # The instructions in the function itself, per call of the case.
    cpu_capability: str  # torch chose the kernels for this, since valgrind cannot run AVX-512.


def has_valgrind() -> bool:
    return bool(shutil.which("valgrind") and shutil.which("vgdb"))


def _plain_name(symbol: str, library: str) -> str:
    """Leave out the arguments, templates and compiler's suffixes, which differ between releases."""
    if symbol.startswith("0x") or symbol == "???":
        return f"unnamed code in {Path(library).name}" if library != "???" else "generated code"
    name = symbol.replace("(anonymous namespace)::", "")
    name = re.sub(r"operator(\(\)|<<=?|>>=?|<=?|>=?|->)", "operator", name)
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\[clone [^]]*]", "", name)) != name:
        name = shorter
    name = re.sub(r"\.(isra|part|constprop|cold|lto_priv|localalias)\b.*|@.*|'\d+$| const\b| &+", "", name).strip()
    return name if "operator " in name else name.rpartition(" ")[2] or symbol


def self_counts(lines: Iterable[str]) -> Counter[str]:
    """Read callgrind's format. The line after a `calls=` holds the callee's count, and not the function's own."""
    counts = Counter[str]()
    function = ""
    library = ""
    is_callees = False
    for line in lines:
        key, _, value = line.rstrip("\n").partition("=")
        if key == "ob":
            library = value
        elif key == "fn":
            function = _plain_name(value, library)
        elif line[:1].isdigit() and not is_callees:
            _position, *events = line.split()
            counts[function] += int(events[0]) if events else 0
        is_callees = key == "calls"
    return counts


class CountingWorker:
    """A worker that starts torch once, with the instrumentation off, and counts one case after another."""

    def __init__(self, variant: Variant, allocator: str, folder: Path) -> None:
        # The seed of Python's hashes would move the counts by about 1%.
        variables = {"PYTHONHASHSEED": "0", **host.worker_variables(variant, allocator)}
        self._folder = folder
        out = f"--callgrind-out-file={str(folder).replace('%', '%%')}/counts"
        self._worker = Worker(variant.python, variables, under=("valgrind", *_OPTIONS, out))

    @property
    def alive(self) -> bool:
        return self._worker.alive

    def await_ready(self) -> None:
        self._capability = self._worker.ask(DescribeBuild(False), _TIMEOUT).values["cpu_capability"]

    def count(self, case: Case, calls: int) -> Counts:
        try:
            self._worker.ask(Prepare.of(case, [], check=False), _TIMEOUT)
            self._worker.ask(CountInstructions(calls, str(shutil.which("vgdb"))), _TIMEOUT)
        finally:
            if self.alive:
                self._worker.ask(Release(), _TIMEOUT)
        latest = max(self._folder.glob("counts.*"), key=lambda path: int(path.suffix[1:]))
        with latest.open(encoding="utf-8", errors="replace") as file:
            return Counts({name: count / calls for name, count in self_counts(file).items()}, self._capability)

    def close(self) -> None:
        self._worker.close()
