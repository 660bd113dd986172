import sys

import click

from bagbench.cli.options import Seconds, settings_options
from bagbench.limits import LONGEST_BUDGET
from bagbench.model import values
from bagbench.workflows.run_request import ChosenSettings


@click.command("selfcheck")
@click.option("--device", default="cpu", show_default=True, metavar="D", help="cuda also checks the GPU's clock.")
@click.option("--budget", type=Seconds(LONGEST_BUDGET), default="60s", show_default=True, help="Measuring time.")
@settings_options()
def selfcheck_command(device: str, budget: float, settings: ChosenSettings) -> None:
    """Show how far this machine's measurements can be trusted."""
    from bagbench.render.outline import to_terminal
    from bagbench.render.selfcheck import outline
    from bagbench.workflows.selfcheck import selfcheck

    findings = selfcheck(values.device(device), settings.completed(), budget)
    click.echo(to_terminal(outline(findings)))
    sys.exit(0 if findings.is_sound else 1)
