import secrets
from datetime import datetime, timezone
from pathlib import Path

import click

from bagbench.cli.options import budget_option, out_dir_option, settings_options
from bagbench.cli.outputs import Outputs, output_options
from bagbench.cli.selection import SelectionOptions, selection_options
from bagbench.cli.sides import (
    SideOptions,
    side_options,
)
from bagbench.cli.verdicts import (
    ThresholdOptions,
    metric_threshold_option,
    threshold_option,
    threshold_options,
)
from bagbench.errors import InputError
from bagbench.render.publishing import conclude
from bagbench.workflows.run_request import ChosenSettings


@click.command("explain")
@selection_options()
@threshold_options(threshold_option, metric_threshold_option)
@click.option(
    "--instructions", is_flag=True, help="Also count instructions by function, with valgrind. It takes minutes."
)
@output_options("json", "markdown")
@side_options
@budget_option
@out_dir_option
@settings_options()
def explain_command(
    selection: SelectionOptions,
    thresholds: ThresholdOptions,
    instructions: bool,
    outputs: Outputs,
    sides: SideOptions,
    budget: float | None,
    out_dir: Path,
    settings: ChosenSettings,
) -> None:
    """Show in which functions and operators two variants differ, and write traces, a report and scripts."""
    from bagbench.engine.instructions import HOW_TO_GET_VALGRIND, has_valgrind
    from bagbench.render.explanation import outline, to_json
    from bagbench.render.outline import to_markdown
    from bagbench.workflows.explain import explain

    sweep = selection.load(sides.new, sides.base.overrides)
    outputs.ensure_writable()
    sides.require_difference()
    variants = sides.variants()
    if instructions and not has_valgrind():
        raise InputError(HOW_TO_GET_VALGRIND)
    folder = out_dir / f"explain-{datetime.now(timezone.utc):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"
    explanation = explain(
        sweep, variants, settings.completed(sweep), thresholds.parse(sweep), budget, folder, instructions
    )

    outputs = Outputs({"markdown": folder / "report.md", **outputs.paths})
    writers = {
        "json": lambda: to_json(explanation),
        "markdown": lambda: to_markdown(outline(explanation, for_tracker=True)),
    }
    errors = outputs.write_each(writers)
    report = list(outline(explanation, for_tracker=False))
    if not instructions:
        report.append("--instructions also counts instructions, in C++ too." if has_valgrind() else HOW_TO_GET_VALGRIND)
    if not errors:
        report.append(f"For the issue tracker: {outputs.paths['markdown']}")
    conclude(report, explanation.warnings, errors, explanation.exit_status)
