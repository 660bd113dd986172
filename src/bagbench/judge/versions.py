"""Tells the kinds of torch builds apart, and puts builds in order.

PEP 440 puts `2.15.0a0` after every `2.15.0.dev`, but torch gives that name to each source build of a development
cycle, from its first day to its last. Only dates can order those, among themselves and against the nightlies.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, timezone
from enum import Enum
from functools import cache
from typing import NamedTuple, TypeVar

from packaging.version import InvalidVersion, Version

T = TypeVar("T")

_UNDATED = datetime.min.replace(tzinfo=timezone.utc)
_COMMIT_IN_NAME = re.compile(r"\+(?:git)?([0-9a-f]{7,40})\b")


class BuildKind(Enum):
    SOURCE = "source build"  # An example is 2.15.0a0+git1234abc.
    NIGHTLY = "nightly"  # An example is 2.15.0.dev20261203+cpu.
    CANDIDATE = "release candidate"  # An example is 2.15.0rc1.
    RELEASE = "release"  # An example is 2.15.0+cu128.
    UNKNOWN = "name that is no version"


class Order(Enum):
    EARLIER = "earlier"
    SAME = "same"
    LATER = "later"
    UNKNOWN = "cannot tell"


@cache
def release_of(build: str) -> Version | None:
    """Return the version up to any +. It misplaces source builds, so order builds with `compare_builds`."""
    try:
        return Version(build.partition("+")[0])
    except InvalidVersion:
        return None


def parse_time(stamp: str) -> datetime | None:
    """Parse a time as runs store it. One without a zone is taken as UTC."""
    try:
        moment = datetime.fromisoformat(stamp.replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


@dataclass(frozen=True)
class Build:
    """A torch build, as a run recorded it or as a user typed it."""

    name: str
    commit: str | None = None
    measured: datetime | None = None  # The start of its run stands in for the date of a source build.

    @property
    def nightly_date(self) -> date | None:
        version = release_of(self.name)
        if version is None or len(str(version.dev)) != len("YYYYMMDD"):
            return None
        digits = str(version.dev)
        try:
            return date(int(digits[:4]), int(digits[4:6]), int(digits[6:]))
        except ValueError:
            return None

    @property
    def kind(self) -> BuildKind:
        if not (version := release_of(self.name)):
            return BuildKind.UNKNOWN
        if self.nightly_date:
            return BuildKind.NIGHTLY
        if version.is_devrelease or version.pre == ("a", 0):
            return BuildKind.SOURCE
        return BuildKind.CANDIDATE if version.pre else BuildKind.RELEASE

    @property
    def is_published(self) -> bool:
        """Tell whether the name stands for fixed code. One such as "main" or "2.15.0a0" may be new each night."""
        return self.kind not in (BuildKind.SOURCE, BuildKind.UNKNOWN)

    @property
    def revision(self) -> str | None:
        """Return the commit that was recorded, or else the one in its name. Either may be abbreviated."""
        if self.commit and re.fullmatch(r"[0-9a-f]{7,}", self.commit):
            return self.commit
        in_name = _COMMIT_IN_NAME.search(self.name)
        return in_name[1] if in_name else None


def _stage(build: Build) -> Version | None:
    """Return its version, with one version for all source builds and nightlies of a development cycle."""
    version = release_of(build.name)
    if version and build.kind in (BuildKind.SOURCE, BuildKind.NIGHTLY):
        return Version(f"{version.base_version}.dev0")
    return version


def _day(build: Build) -> date | None:
    """A nightly keeps its own date whenever it is measured."""
    if build.nightly_date:
        return build.nightly_date
    return build.measured.astimezone(timezone.utc).date() if build.measured else None


def _is_same(first: Build, second: Build) -> bool:
    """What follows a + is a variant of the same code, such as cpu or cu128, unless it names a commit."""
    if release_of(first.name) != release_of(second.name):
        return False
    if first.revision and second.revision:
        return first.revision.startswith(second.revision) or second.revision.startswith(first.revision)
    return first.name == second.name or first.is_published


def compare_builds(first: Build, second: Build) -> Order:
    """Tell where the first build stands against the second."""
    if _is_same(first, second):
        return Order.SAME
    first_stage = _stage(first)
    second_stage = _stage(second)
    if first_stage and second_stage and first_stage != second_stage:
        return Order.EARLIER if first_stage < second_stage else Order.LATER
    first_day = _day(first)
    second_day = _day(second)
    if first_stage and second_stage and first_day and second_day and first_day != second_day:
        return Order.EARLIER if first_day < second_day else Order.LATER
    if first.measured and second.measured and first.measured != second.measured:
        return Order.EARLIER if first.measured < second.measured else Order.LATER
    return Order.UNKNOWN


class _Place(NamedTuple):
    stage: Version
    day: date
    first_run: int  # Runs are counted in the order of measuring.


def sort_by_build(items: Iterable[T], build_of: Callable[[T], Build]) -> list[T]:
    """Put the earliest build first, and keep the runs of one build together, in the order of measuring.

    A source build that is measured again keeps the date of its first run. A name that is no version follows the
    latest build that was measured before it.
    """
    by_time = sorted(items, key=lambda item: build_of(item).measured or _UNDATED)
    first_places: dict[tuple[Version | str | None, str | None], _Place] = {}
    latest = _Place(Version("0.dev0"), date.min, 0)
    places = []
    for number, build in enumerate(map(build_of, by_time)):
        stage = _stage(build)
        place = _Place(stage, _day(build) or date.min, number) if stage else latest._replace(first_run=number)
        if build.is_published:
            place = first_places.setdefault((release_of(build.name), build.revision), place)
        elif build.revision:
            place = first_places.setdefault((build.name, build.revision), place)
        places.append(place)
        latest = max(latest, place)
    return [by_time[number] for number in sorted(range(len(by_time)), key=places.__getitem__)]
