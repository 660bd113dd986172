"""Several options reach a command as one typed value, which is called a group."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def _declare(command: Command, options: Sequence[Decorator]) -> Command:
    for option in reversed(options):  # Decorators apply from the bottom up, and --help lists them from the top.
        command = option(command)
    return command


def _parameter_names(options: Sequence[Decorator]) -> list[str]:
    empty_command = click.command("empty")(_declare(lambda: None, options))
    return [str(parameter.name) for parameter in empty_command.params]


def option_group(name: str, make_group: Callable[..., object], options: Sequence[Decorator]) -> Decorator:
    """Declare the options, and pass the command `name=make_group(OPTION=VALUE, ...)` in their place.

    A group sees only its options. Where it needs another group, the command hands that over.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_group(**arguments: Any) -> Any:
            values = {parameter: arguments.pop(parameter) for parameter in _parameter_names(options)}
            arguments[name] = make_group(**values)
            return command(**arguments)

        return _declare(with_group, options)

    return decorate
