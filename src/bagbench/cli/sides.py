"""The options that name two builds."""

import functools
from typing import Any

import click

from bagbench.cli.options import Command, with_options
from bagbench.errors import InputError
from bagbench.measure.settings import Side

_NAMES = ("base", "new")

index_option = click.option("--index-url", metavar="URL", help="The package index for builds given as versions.")


def _variables(name: str, assignments: tuple[str, ...]) -> dict[str, str]:
    for assignment in assignments:
        if assignment.find("=") < 1:
            raise InputError(f"--{name}-env '{assignment}': write NAME=VALUE.")
    return dict(assignment.split("=", 1) for assignment in assignments)


def side_options(command: Command) -> Command:
    """Passes `sides`, having built the environments that they need."""

    @functools.wraps(command)
    def wrapper(index_url: str | None, **given: Any) -> Any:
        from bagbench.jobs.builds import check_build, resolve_build

        asked = [
            (
                name,
                given.pop(name),
                given.pop(f"{name}_index_url") or index_url,
                _variables(name, given.pop(f"{name}_env")),
            )
            for name in _NAMES
        ]
        for _, typed, _, _ in asked:
            check_build(typed)
        sides = tuple(Side(name, resolve_build(typed, url), env, isolated=True) for name, typed, url, env in asked)
        return command(sides=sides, **given)

    build = "A Python interpreter, an environment, or a torch version."
    return with_options(
        wrapper,
        [
            *(click.option(f"--{name}", required=True, metavar="BUILD", help=build) for name in _NAMES),
            *(
                click.option(
                    f"--{name}-env", multiple=True, metavar="NAME=VALUE", help="A variable for that side only."
                )
                for name in _NAMES
            ),
            index_option,
            *(
                click.option(f"--{name}-index-url", metavar="URL", help="The index for that side only.")
                for name in _NAMES
            ),
        ],
    )
