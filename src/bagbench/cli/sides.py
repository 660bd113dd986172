"""The options that describe the two sides of a comparison."""

from dataclasses import dataclass, replace
from typing import Any

import click

from bagbench.cli.groups import Decorator, option_group
from bagbench.errors import InputError
from bagbench.model.variant import Variant

BUILD_HELP = "A Python interpreter, an environment, or a torch version."


def tidy_label(typed: str) -> str:
    return " ".join(typed.split())


@dataclass(frozen=True)
class TypedSide:
    """One side as the user typed it. Nothing is installed until `variant` is called."""

    name: str
    build: str | None = None
    index_url: str | None = None
    assignments: tuple[str, ...] = ()  # NAME=VALUE, for the environment.
    overrides: tuple[str, ...] = ()  # AXIS=VALUE, for the cases.
    label: str = ""

    def _variables(self) -> dict[str, str]:
        variables = {}
        for assignment in self.assignments:
            name, equals, value = assignment.partition("=")
            if not name or not equals:
                raise InputError(f"--{self.name}-env '{assignment}': write NAME=VALUE.")
            variables[name] = value
        return variables

    def check(self) -> None:
        """Catch a typo before minutes go into installing the other side."""
        from bagbench.engine.builds import check_build

        self._variables()
        if self.build is not None:
            check_build(self.build)

    def variant(self) -> Variant:
        from bagbench.engine.builds import variant_for

        variant = variant_for(self.name, self.build, self.index_url, self._variables())
        return replace(variant, overrides=self.overrides, label=tidy_label(self.label))


@dataclass(frozen=True)
class SideOptions:
    base: TypedSide
    new: TypedSide

    @classmethod
    def from_flags(
        cls,
        *,
        base: str | None,
        new: str | None,
        base_env: tuple[str, ...],
        new_env: tuple[str, ...],
        base_index_url: str | None,
        new_index_url: str | None,
        index_url: str | None,
        base_set: tuple[str, ...] = (),
        new_set: tuple[str, ...] = (),
        base_name: str = "",
        new_name: str = "",
    ) -> "SideOptions":
        return cls(
            TypedSide("base", base, base_index_url or index_url, base_env, base_set, base_name),
            TypedSide("new", new, new_index_url or index_url, new_env, new_set, new_name),
        )

    def missing_builds(self) -> list[str]:
        return [side.name for side in (self.base, self.new) if side.build is None]

    def require_difference(self) -> None:
        """Both builds must be named, unless an axis or a variable sets the sides apart."""
        if any(side.overrides or side.assignments for side in (self.base, self.new)):
            return
        if missing := self.missing_builds():
            raise InputError(
                f"--{missing[0]} is missing. Give --base and --new, or an axis with --base-set and --new-set."
            )

    def check(self) -> None:
        self.base.check()
        self.new.check()

    def variants(self) -> tuple[Variant, Variant]:
        self.check()
        return self.base.variant(), self.new.variant()


def _for_both_sides(suffix: str, **declaration: Any) -> list[Decorator]:
    return [click.option(f"--base{suffix}", **declaration), click.option(f"--new{suffix}", **declaration)]


_BUILD_OPTIONS = [
    *_for_both_sides("", metavar="BUILD", help=BUILD_HELP),
    *_for_both_sides("-env", metavar="NAME=VALUE", multiple=True, help="A variable for that side only."),
    *_for_both_sides("-index-url", metavar="URL", help="The index for that side only."),
]
_OVERRIDE_OPTIONS = _for_both_sides(
    "-set", metavar="AXIS=VALUE", multiple=True, help="A value for that side only. The builds then default to this one."
)
base_name_option, new_name_option = _for_both_sides(
    "-name", metavar="TEXT", default="", help="What reports call that side."
)
index_option = click.option("--index-url", metavar="URL", help="The package index for builds given as versions.")

# Both groups pass `sides: SideOptions`.
side_options = option_group(
    "sides",
    SideOptions.from_flags,
    [*_BUILD_OPTIONS, *_OVERRIDE_OPTIONS, base_name_option, new_name_option, index_option],
)
side_build_options = option_group("sides", SideOptions.from_flags, [*_BUILD_OPTIONS, index_option])
