"""The order of torch builds."""

from functools import cache

from packaging.version import InvalidVersion, Version


@cache
def release_of(build: str) -> Version | None:
    """2.9 before 2.10, and a nightly before its release. What follows a + has no order, and is left out."""
    try:
        return Version(build.partition("+")[0])
    except InvalidVersion:
        return None
