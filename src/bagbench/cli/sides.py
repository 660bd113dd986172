"""These options describe the two sides of a comparison."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from bagbench.cli.options import Command, read_variables, with_options
from bagbench.errors import InputError
from bagbench.model.variant import Variant

_SIDES = ("base", "new")
BUILD_HELP = "A Python interpreter, an environment, or a torch version."
_OF_A_BUILD: dict[str, dict[str, Any]] = {
    "": {"metavar": "BUILD", "help": BUILD_HELP},
    "-env": {"metavar": "NAME=VALUE", "multiple": True, "help": "A variable for that side only."},
    "-index-url": {"metavar": "URL", "help": "The index for that side only."},
}
_SET = {
    "metavar": "AXIS=VALUE",
    "multiple": True,
    "help": "A value for that side only. The builds then default to this one.",
}
_NAME = {"metavar": "TEXT", "default": "", "help": "What reports call that side."}

index_option = click.option("--index-url", metavar="URL", help="The package index for builds given as versions.")


def _for_each_side(kinds: dict[str, dict[str, Any]]) -> list[Callable[[Command], Command]]:
    return [click.option(f"--{side}{suffix}", **how) for suffix, how in kinds.items() for side in _SIDES]


def _take_side(side: str, given: dict[str, Any], index_url: str | None) -> Callable[[], Variant]:
    """Check the options now, and return a function that builds the environment."""
    from bagbench.engine.builds import check_build, variant_for

    typed = given.pop(side)
    index_url = given.pop(f"{side}_index_url") or index_url
    variables = read_variables(side, given.pop(f"{side}_env"))
    own = {"overrides": given.pop(f"{side}_set", ()), "label": " ".join(given.pop(f"{side}_name", "").split())}
    if typed is not None:
        check_build(typed)
    return lambda: replace(variant_for(side, typed, index_url, variables), **own)


def _take_sides(given: dict[str, Any]) -> Callable[[], tuple[Variant, Variant]]:
    index_url = given.pop("index_url")
    base, new = (_take_side(side, given, index_url) for side in _SIDES)
    return lambda: (base(), new())


def name_options(command: Command) -> Command:
    return with_options(command, _for_each_side({"-name": _NAME}))


def side_options(command: Command) -> Command:
    """Pass `sides`, having built the environments that they need."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> Any:
        differs = any(given[f"{side}_{kind}"] for side in _SIDES for kind in ("set", "env"))
        for side in (side for side in _SIDES if given[side] is None and not differs):
            raise InputError(f"--{side} is missing. Give --base and --new, or an axis with --base-set and --new-set.")
        build_sides = _take_sides(given)
        return command(sides=build_sides(), **given)

    return with_options(wrapper, [*_for_each_side(_OF_A_BUILD | {"-set": _SET, "-name": _NAME}), index_option])


def optional_side_options(command: Command) -> Command:
    """Pass `build_sides`, or None if no builds are named."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> Any:
        missing = [side for side in _SIDES if given[side] is None]
        if len(missing) == 1:
            raise InputError(f"--{missing[0]} is missing. Give both --base and --new, or neither.")
        build_sides = _take_sides(given)
        return command(build_sides=None if missing else build_sides, **given)

    return with_options(wrapper, [*_for_each_side(_OF_A_BUILD), index_option])
