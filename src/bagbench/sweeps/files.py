"""Finds a sweep file, checks it, and crosses its lists into cases."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bagbench.errors import InputError, errors_at, shorten, suggest
from bagbench.files import expand_home, read_text
from bagbench.limits import MOST_CASES, MOST_LIST_ENTRIES, MOST_PROCESSES, MOST_TOML_BYTES
from bagbench.model import values
from bagbench.model.axis import Axis
from bagbench.model.benchmark import Benchmark
from bagbench.model.case import Case
from bagbench.model.code import names_code
from bagbench.model.suite import built_in, known_axes
from bagbench.model.sweep import Sweep
from bagbench.model.values import Reader, Value
from bagbench.sweeps.points import CaseMaker
from bagbench.sweeps.steps import TABLE_KEYS, TableBlock, read_step
from bagbench.sweeps.toml import TomlFile
from bagbench.sweeps.user_code import Inspector, or_code, reader_of
from bagbench.sweeps.where import read_typed
from bagbench.sweeps.words import Typed, Words, are_words

_TOP_LEVEL = ("sweep", "require", "processes", "step_seconds")

Grid = dict[str, list[Value]]
_SweepText = TomlFile | Words
_FindBenchmark = Callable[[str, Callable[[], str]], Benchmark | None]


class _SweepBlock(NamedTuple):
    """One operator of one [[sweep]] block."""

    number: int
    benchmark: Benchmark
    grid: Grid


def _bundled_folder() -> Path:
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parents[1] / "configs"


def find_sweep(name: str, folder: Path) -> Path:
    """Look for the name as a path, then as a sweep in `folder`/configs, then as a bundled sweep."""
    path = expand_home(name)
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path
    local = folder / "configs" / f"{name}.toml"
    bundled = {file.stem: file for file in sorted(_bundled_folder().glob("*.toml"))}
    # Many projects have a configs/default.toml that is about something else.
    if local.is_file() and (name not in bundled or "[[sweep]]" in read_text(local, MOST_TOML_BYTES)):
        return local
    if name.lower() not in bundled and name.lower() in built_in():
        raise InputError(f"'{name}' is an operator, and not a sweep. Write op={name}.")
    if name.lower() not in bundled:
        raise InputError(f"There is no sweep named '{name}'. {suggest(name, bundled)} Or give a TOML file's path.")
    return bundled[name.lower()]


def _read_list(raw: object, read: Reader, place: Callable[[], str]) -> list[Value]:
    items = raw if isinstance(raw, list) else [raw]
    if not items:
        raise InputError(f"{place()}: an empty list selects nothing. Give a value, or remove the key.")
    with errors_at(place):
        swept = [read_typed(read, str(item)) if isinstance(item, Typed) else read(item) for item in items]
    return list(dict.fromkeys(swept))


def _read_grid(op: str, benchmark: Benchmark, block: dict[str, Any], place: Callable[[str], str]) -> Grid:
    readers = {**benchmark.readers, **{name: reader_of(axis) for name, axis in benchmark.axes.items()}}
    grid: Grid = {"op": [op]}
    for key, raw in block.items():
        if key == "op" or (key in TABLE_KEYS and key not in readers):
            continue
        if key == "step_seconds" and key not in readers:
            raise InputError(f"{place(key)}: belongs to the whole sweep. Put it above a file's first [[sweep]] line.")
        if key not in readers:
            owners = [name for name, other in built_in().items() if key in other.axes]
            belongs = f" It belongs to {', '.join(owners)}." if owners and not names_code(op) else ""
            raise InputError(f"{place(key)}: {op} has no such axis.{belongs} {suggest(key, readers)}")
        grid[key] = _read_list(raw, readers[key], partial(place, key))
    return grid


def _read_block(file: _SweepText, index: int, block: dict[str, Any], find: _FindBenchmark) -> Iterator[_SweepBlock]:
    place = partial(file.place, "sweep", index)
    if "op" not in block:
        misspelt = next((key for key in block if key.lower() in ("op", "ops", "operator")), None)
        fix = f"Rename '{misspelt}' to 'op'." if misspelt else f"Add one. {suggest('', built_in())}"
        raise InputError(f"{place()}: has no 'op'. {fix}")
    place_of_op = partial(place, "op")
    ops = _read_list(block["op"], or_code(values.one_of(*built_in())), place_of_op)
    for op in map(str, ops):
        if benchmark := find(op, place_of_op):
            yield _SweepBlock(index, benchmark, _read_grid(op, benchmark, block, place))


def _read_blocks(file: _SweepText, find: _FindBenchmark) -> list[_SweepBlock]:
    for key in file.content:
        if key not in _TOP_LEVEL:
            fix = "Put it under a [[sweep]] line." if key in known_axes() or key == "op" else suggest(key, _TOP_LEVEL)
            raise InputError(f"{file.title}: unknown top-level key '{shorten(key)}'. {fix}")
    blocks = file.content.get("sweep", [])
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise InputError(f"{file.title}: each sweep must begin with [[sweep]], in double brackets.")
    if not blocks:
        example = next(iter(built_in()))
        raise InputError(f'{file.title}: selects nothing. Add a [[sweep]] line, and under it op = "{example}".')
    sweep_blocks: list[_SweepBlock] = []
    for index, block in enumerate(blocks):
        sweep_blocks += _read_block(file, index, block, find)
    return sweep_blocks


def _required_devices(file: _SweepText, blocks: list[_SweepBlock]) -> frozenset[str]:
    """A GPU listed beside "cpu" is used where present. One that stands alone, or under `require`, must be there."""
    required: list[Value] = []
    for block in blocks:
        devices = block.grid.get("device", [block.benchmark.defaults["device"]])
        if "cpu" not in devices:
            required += devices
    if "require" in file.content:
        required += _read_list(file.content["require"], values.device, lambda: f"{file.title}: require")
    return frozenset(map(str, required))


def _processes(file: _SweepText) -> int | None:
    if "processes" not in file.content:
        return None
    with errors_at(f"{file.title}: processes"):
        return values.whole_number(1, MOST_PROCESSES)(file.content["processes"])


def _mean_entries(axis: Axis | None, swept: list[Value]) -> float:
    """Return how many entries of a list a value of this axis stands for, on average."""
    counts = []
    for value in swept:
        if isinstance(value, tuple):
            counts.append(len(value))
        elif axis is None or not axis.is_list_length:
            counts.append(1)
        elif isinstance(value, int):
            counts.append(value)
    return statistics.fmean(counts)


def _entries_per_case(block: _SweepBlock) -> float:
    return max(_mean_entries(block.benchmark.axes.get(key), swept) for key, swept in block.grid.items())


def _check_size(file: _SweepText, blocks: list[_SweepBlock]) -> None:
    """Check the size before any case is made, since crossing is what takes the time and the memory."""
    sizes = [math.prod(map(len, block.grid.values())) for block in blocks]
    if sum(sizes) > MOST_CASES:
        raise InputError(
            f"{file.title}: crosses to {sum(sizes):,} cases, and the limit is {MOST_CASES:,}. "
            "Shorten the lists, or vary them in separate [[sweep]] blocks, which add up instead of crossing."
        )
    entries = sum(size * _entries_per_case(block) for size, block in zip(sizes, blocks, strict=True))
    if entries > MOST_LIST_ENTRIES:
        raise InputError(
            f"{file.title}: its cases hold {entries:,.0f} entries of lists in all, and the limit is "
            f"{MOST_LIST_ENTRIES:,}. Sweep fewer values beside the long lists."
        )


def _cross(file: _SweepText, blocks: list[_SweepBlock], maker: CaseMaker) -> Iterator[Case]:
    for block in blocks:
        with errors_at(partial(file.place, "sweep", block.number)):
            for point in itertools.product(*block.grid.values()):
                yield maker.make(block.benchmark, dict(zip(block.grid, point, strict=True)))


def _table_blocks(file: _SweepText, blocks: list[_SweepBlock], maker: CaseMaker) -> Iterator[TableBlock]:
    """Where a block lists several values of an axis other than the phase, the model has the first."""
    first_operators = {block.number: block for block in reversed(blocks)}
    for number, block in sorted(first_operators.items()):
        content = file.content["sweep"][number]
        keys = {key: content[key] for key in TABLE_KEYS if key in content and key not in block.benchmark.axes}
        grid = {axis: swept if axis == "phase" else swept[:1] for axis, swept in block.grid.items()}
        yield TableBlock(number, keys, _cross(file, [block._replace(grid=grid)], maker))


def _distinct(file: _SweepText, cases: Iterator[Case]) -> list[Case]:
    by_id: dict[str, Case] = {}
    for case in cases:
        first = by_id.setdefault(case.id, case)
        if case.is_users_own and first.to_dict() != case.to_dict():
            raise InputError(f"{file.title}: two cases would have the id {case.id}. Leave the dash out of their text.")
    return list(by_id.values())


def _benchmark_finder(maker: CaseMaker, inspector: Inspector | None) -> _FindBenchmark:
    def find(op: str, place: Callable[[], str]) -> Benchmark | None:
        if not names_code(op):
            return built_in()[op]
        if inspector is None:
            return None
        with errors_at(place):
            code = maker.finder.find(op)
        return inspector.benchmark(code)

    return find


def read_grids(words: str, maker: CaseMaker, inspector: Inspector) -> list[tuple[Benchmark, Grid]]:
    """Read typed words without crossing their values, for a search that varies the other axes too."""
    blocks = _read_blocks(Words(words), _benchmark_finder(maker, inspector))
    return [(block.benchmark, block.grid) for block in blocks]


def load_sweep(name: str, folder: Path | None = None, inspector: Inspector | None = None) -> Sweep:
    """Without an inspector, users' own benchmarks are left out, and so none of their code runs."""
    path = None if are_words(name) else find_sweep(name, folder or Path.cwd())
    file = TomlFile(path) if path else Words(name)
    with CaseMaker(path.parent if path else Path()) as maker:
        blocks = _read_blocks(file, _benchmark_finder(maker, inspector))
        _check_size(file, blocks)
        cases = _distinct(file, _cross(file, blocks, maker))
        step = read_step(file, list(_table_blocks(file, blocks, maker)))
    valid_cases = []
    dropped = Counter[str]()
    for case in cases:
        reason = case.benchmark.why_invalid(case)
        if reason is None:
            valid_cases.append(case)
        else:
            dropped[reason] += 1
    sweep = Sweep(
        name=path.stem if path else "axes",
        cases=tuple(valid_cases),
        dropped=dropped,
        required_devices=_required_devices(file, blocks),
        processes=_processes(file),
        source=name,
        files=frozenset(filter(None, [path, *maker.files])),
        step=step,
    )
    if sweep.dropped and not sweep.cases:
        raise InputError(
            f"{file.title}: selects nothing ({'; '.join(sweep.dropped_notes())}). Change one of those values."
        )
    return sweep
