"""Finds a sweep file, checks it, and crosses its lists into cases."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bagbench.errors import InputError, shorten, suggest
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
from bagbench.sweeps.toml import TomlFile
from bagbench.sweeps.user_code import Inspector, or_code, reader_of
from bagbench.sweeps.where import read_typed
from bagbench.sweeps.words import Typed, Words, are_words

_TOP_LEVEL = ("sweep", "require", "processes")

Grid = dict[str, list[Value]]
_FindBenchmark = Callable[[str, Callable[[], str]], Benchmark | None]


class _SweepBlock(NamedTuple):
    """This holds one operator of one [[sweep]] block."""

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
    try:
        return list(dict.fromkeys(read_typed(read, str(own)) if isinstance(own, Typed) else read(own) for own in items))
    except InputError as error:
        raise InputError(f"{place()}: {error}") from None


def _read_block(
    file: TomlFile | Words, index: int, block: dict[str, Any], find: _FindBenchmark
) -> Iterator[_SweepBlock]:
    if "op" not in block:
        misspelt = next((key for key in block if key.lower() in ("op", "ops", "operator")), None)
        fix = f"Rename '{misspelt}' to 'op'." if misspelt else f"Add one. {suggest('', built_in())}"
        raise InputError(f"{file.place('sweep', index)}: has no 'op'. {fix}")
    place = partial(file.place, "sweep", index)
    for op in map(str, _read_list(block["op"], or_code(values.one_of(*built_in())), partial(place, "op"))):
        if not (benchmark := find(op, partial(place, "op"))):
            continue
        known = {**benchmark.readers, **{name: reader_of(axis) for name, axis in benchmark.axes.items()}}
        grid: Grid = {"op": [op]}
        for key in (key for key in block if key != "op"):
            if key not in known:
                owners = [name for name, other in built_in().items() if key in other.axes and not names_code(op)]
                belongs = f" It belongs to {', '.join(owners)}." if owners else ""
                raise InputError(f"{place(key)}: {op} has no such axis.{belongs} {suggest(key, known)}")
            grid[key] = _read_list(block[key], known[key], partial(place, key))
        yield _SweepBlock(index, benchmark, grid)


def _read_blocks(file: TomlFile | Words, find: _FindBenchmark) -> list[_SweepBlock]:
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
    return [own for index, block in enumerate(blocks) for own in _read_block(file, index, block, find)]


def _required_devices(file: TomlFile | Words, blocks: list[_SweepBlock]) -> frozenset[str]:
    """A GPU listed beside "cpu" is used where present. One that stands alone, or under `require`, must be there."""
    listed = (block.grid.get("device", [block.benchmark.defaults["device"]]) for block in blocks)
    required = [device for devices in listed if "cpu" not in devices for device in devices]
    if "require" in file.content:
        required += _read_list(file.content["require"], values.device, lambda: f"{file.title}: require")
    return frozenset(map(str, required))


def _processes(file: TomlFile | Words) -> int | None:
    try:
        raw = file.content.get("processes")
        return None if raw is None else values.whole_number(1, MOST_PROCESSES)(raw)
    except InputError as error:
        raise InputError(f"{file.title}: processes: {error}") from None


def _mean_entries(axis: Axis | None, swept: list[Value]) -> float:
    """Return how many entries of a list a value of this axis stands for, on average."""
    is_length = axis is not None and axis.is_list_length
    counts = (len(value) if isinstance(value, tuple) else value if is_length else 1 for value in swept)
    return statistics.fmean(count for count in counts if isinstance(count, int))


def _check_size(file: TomlFile | Words, blocks: list[_SweepBlock]) -> None:
    """Check the size before any case is made, since crossing is what takes the time and the memory."""
    sizes = [math.prod(map(len, block.grid.values())) for block in blocks]
    if sum(sizes) > MOST_CASES:
        raise InputError(
            f"{file.title}: crosses to {sum(sizes):,} cases, and the limit is {MOST_CASES:,}. "
            "Shorten the lists, or vary them in separate [[sweep]] blocks, which add up instead of crossing."
        )
    entries = sum(
        size * max(_mean_entries(block.benchmark.axes.get(key), swept) for key, swept in block.grid.items())
        for size, block in zip(sizes, blocks, strict=True)
    )
    if entries > MOST_LIST_ENTRIES:
        raise InputError(
            f"{file.title}: its cases hold {entries:,.0f} entries of lists in all, and the limit is "
            f"{MOST_LIST_ENTRIES:,}. Sweep fewer values beside the long lists."
        )


def _cross(file: TomlFile | Words, blocks: list[_SweepBlock], maker: CaseMaker) -> Iterator[Case]:
    for number, benchmark, grid in blocks:
        try:
            for point in itertools.product(*grid.values()):
                yield maker.make(benchmark, dict(zip(grid, point, strict=True)))
        except InputError as error:
            raise InputError(f"{file.place('sweep', number)}: {error}") from None


def _distinct(file: TomlFile | Words, cases: Iterator[Case]) -> list[Case]:
    found: dict[str, Case] = {}
    for case in cases:
        first = found.setdefault(case.id, case)
        if case.is_users_own and first.to_dict() != case.to_dict():
            raise InputError(f"{file.title}: two cases would have the id {case.id}. Leave the dash out of their text.")
    return list(found.values())


def _benchmark_finder(maker: CaseMaker, inspector: Inspector | None) -> _FindBenchmark:
    def find(op: str, place: Callable[[], str]) -> Benchmark | None:
        if not names_code(op):
            return built_in()[op]
        if inspector is None:
            return None
        try:
            code = maker.finder.find(op)
        except InputError as error:
            raise InputError(f"{place()}: {error}") from None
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
    judged = [(case, case.benchmark.why_invalid(case)) for case in cases]
    sweep = Sweep(
        name=path.stem if path else "axes",
        cases=tuple(case for case, reason in judged if reason is None),
        dropped=Counter(reason for _, reason in judged if reason is not None),
        required_devices=_required_devices(file, blocks),
        processes=_processes(file),
        source=name,
        files=frozenset(filter(None, [path, *maker.files])),
    )
    if sweep.dropped and not sweep.cases:
        raise InputError(
            f"{file.title}: selects nothing ({'; '.join(sweep.dropped_notes())}). Change one of those values."
        )
    return sweep
