"""The command `bagbench check`."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from bagbench.cli.options import PATH, Seconds, read_variables, words_argument
from bagbench.cli.outputs import Outputs, output_options, pasteable
from bagbench.cli.paths import protect_inputs
from bagbench.cli.sides import BUILD_HELP, index_option
from bagbench.errors import InputError
from bagbench.files import ensure_writable
from bagbench.limits import LONGEST_BUDGET
from bagbench.model.settings import Settings
from bagbench.render.publishing import conclude, write_each

_INTERRUPTED = 130


@click.command("check")
@words_argument
@click.option("--build", "--new", "build", metavar="BUILD", help=f"{BUILD_HELP} Default: this environment.")
@click.option("--base", metavar="BUILD", help="An earlier build. A fault that it shares does not count.")
@click.option("--new-set", multiple=True, metavar="AXIS=VALUE", help="The same as the word AXIS=VALUE.")
@click.option("--new-env", multiple=True, metavar="NAME=VALUE", help="A variable for the build that is checked.")
@click.option("--base-env", multiple=True, metavar="NAME=VALUE", help="A variable for the earlier build.")
@click.option("--new-index-url", metavar="URL", help="The index for the build that is checked.")
@click.option("--base-index-url", metavar="URL", help="The index for the earlier build.")
@index_option
@click.option(
    "--budget", type=Seconds(LONGEST_BUDGET), default=30.0, help="Wall time, apart from compiling (default: 30s)."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed for the random cases (default: 0).")
@click.option(
    "--case-timeout",
    "timeout",
    type=Seconds(),
    default=Settings.timeout,
    help=f"A case may compile for ten times this long (default: {Settings.timeout:.0f}s).",
)
@click.option("--out", type=PATH, metavar="SWEEP.toml", help="Also write the findings' cases as a sweep.")
@output_options("json", "markdown")
def check_command(
    words: tuple[str, ...],
    build: str | None,
    base: str | None,
    new_set: tuple[str, ...],
    new_env: tuple[str, ...],
    base_env: tuple[str, ...],
    new_index_url: str | None,
    base_index_url: str | None,
    index_url: str | None,
    budget: float,
    seed: int,
    timeout: float,
    out: Path | None,
    outputs: Outputs,
) -> None:
    """Find where a kernel, a benchmark or a build is wrong. Nothing is timed.

    For example: bagbench check embedding_bag impl=mine.py:my_bag

    An axis that you give is held to those values, and all the others are explored.
    """
    from bagbench.engine.builds import variant_for
    from bagbench.formats.findings import to_json, to_sweep
    from bagbench.judge.findings import exit_status
    from bagbench.render.findings import outline
    from bagbench.workflows.check import CheckRequest, run_check

    if out and out in outputs.paths.values():
        raise InputError("--out names the same file as another output. Give each its own.")
    paths = {**outputs.paths, "out": out} if out else outputs.paths
    for path in paths.values():
        ensure_writable(path)
    checked = variant_for("new", build, new_index_url or index_url, read_variables("new", new_env))
    earlier = None
    if base or base_env:
        earlier = variant_for("base", base, base_index_url or index_url, read_variables("base", base_env))
    request = CheckRequest(words, replace(checked, overrides=new_set), earlier, budget, seed, timeout)
    result = run_check(request, protect_inputs)

    report = list(outline(result, checked))
    writers = {
        "json": lambda: to_json(result),
        "markdown": lambda: pasteable(report),
        "out": lambda: to_sweep(result, paths["out"].absolute().parent),
    }
    errors = write_each(paths, writers)
    try:
        conclude(report, result.warnings, errors, exit_status(result))
    finally:
        if result.was_interrupted:
            sys.exit(_INTERRUPTED)
