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
    """This is a torch build, as a run recorded it or as a user typed it."""

    name: str
    commit: str | None = None
    measured: datetime | None = None  # The start of its run stands in for the date of a source build.

    @property
    def nightly_date(self) -> date | None:
        version = release_of(self.name)
        digits = str(version and version.dev)
        try:
            return date(int(digits[:4]), int(digits[4:6]), int(digits[6:])) if len(digits) == 8 else None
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
    def revision(self) -> str | None:
        """Return the commit that was recorded, or else the one in its name. Either may be abbreviated."""
        if self.commit and re.fullmatch(r"[0-9a-f]{7,}", self.commit):
            return self.commit
        return found[1] if (found := _COMMIT_IN_NAME.search(self.name)) else None


def _stage(build: Build) -> Version | None:
    """Return its version, with one version for all source builds and nightlies of a development cycle."""
    version = release_of(build.name)
    if version and build.kind in (BuildKind.SOURCE, BuildKind.NIGHTLY):
        return Version(f"{version.base_version}.dev0")
    return version


def _day(build: Build) -> date | None:
    """A nightly keeps its own date whenever it is measured."""
    return build.nightly_date or (build.measured and build.measured.astimezone(timezone.utc).date())


def _is_same(first: Build, second: Build) -> bool:
    """What follows a + is a variant of the same code, such as cpu or cu128, unless it names a commit."""
    if release_of(first.name) != release_of(second.name):
        return False
    if first.revision and second.revision:
        return first.revision.startswith(second.revision) or second.revision.startswith(first.revision)
    return first.name == second.name or first.kind not in (BuildKind.SOURCE, BuildKind.UNKNOWN)


def compare_builds(first: Build, second: Build) -> Order:
    """Tell where the first build stands against the second."""
    if _is_same(first, second):
        return Order.SAME
    ours = _stage(first)
    theirs = _stage(second)
    if ours and theirs and ours != theirs:
        return Order.EARLIER if ours < theirs else Order.LATER
    our_day = _day(first)
    their_day = _day(second)
    if ours and theirs and our_day and their_day and our_day != their_day:
        return Order.EARLIER if our_day < their_day else Order.LATER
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
    known: dict[tuple[Version | str | None, str | None], _Place] = {}
    latest = _Place(Version("0.dev0"), date.min, 0)
    places = []
    for number, build in enumerate(map(build_of, by_time)):
        stage = _stage(build)
        place = _Place(stage, _day(build) or date.min, number) if stage else latest._replace(first_run=number)
        # Without a commit, one name such as "main" or "2.15.0a0" may stand for new code each night.
        is_published = build.kind not in (BuildKind.SOURCE, BuildKind.UNKNOWN)
        if is_published or build.revision:
            place = known.setdefault((release_of(build.name) if is_published else build.name, build.revision), place)
        places.append(place)
        latest = max(latest, place)
    return [by_time[number] for number in sorted(range(len(by_time)), key=places.__getitem__)]
