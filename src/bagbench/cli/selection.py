"""The options that say which cases a command is about."""

from collections.abc import Sequence
from dataclasses import dataclass

import click
from click.core import ParameterSource

from bagbench.cli.groups import Decorator, option_group
from bagbench.cli.paths import protect_inputs
from bagbench.cli.sides import TypedSide
from bagbench.errors import InputError, shorten
from bagbench.model.settings import HELP
from bagbench.model.sweep import Sweep
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.overrides import with_overrides
from bagbench.sweeps.selection import WHERE_HELP, NothingSelected, select
from bagbench.sweeps.shards import take_shard
from bagbench.sweeps.words import source_of

words_argument = click.argument("words", nargs=-1, metavar="[OP [AXIS=VALUE[,VALUE]...]...]")


@dataclass(frozen=True)
class SelectionOptions:
    words: Sequence[str]
    sweep: str
    keyword: str
    where: tuple[str, ...]
    device: tuple[str, ...]
    flush_l2: bool
    shard: str | None = None

    def _source(self) -> str:
        if not self.words:
            return self.sweep
        if click.get_current_context().get_parameter_source("sweep") is not ParameterSource.DEFAULT:
            words = shorten(" ".join(self.words))
            raise InputError(f"Give either --sweep or the words '{words}'. --where narrows a sweep.")
        return source_of(self.words)

    def load(self, new: TypedSide, base_overrides: Sequence[str] = ()) -> Sweep:
        """Return the selected cases, with both sides' overrides.

        A user's code is inspected in the build of `new`, since it may need what only that build has.
        """
        from bagbench.engine.inspection import WorkerInspector

        source = self._source()
        with WorkerInspector(new.variant) as inspector:
            loaded = select(load_sweep(source, inspector=inspector), devices=self.device, flush_l2=self.flush_l2)
            try:
                narrowed = select(loaded, self.keyword, where=self.where)
                sweep = with_overrides(narrowed, base_overrides, new.overrides, inspector)
            except NothingSelected:  # The user may have copied an id from a verdict, which is the new side's.
                overridden = with_overrides(loaded, base_overrides, new.overrides, inspector)
                sweep = select(overridden, self.keyword, where=self.where)
        protect_inputs(sweep.files)
        if base_overrides or new.overrides:
            for note in sweep.dropped_notes():
                click.echo(f"{note[0].upper()}{note[1:]}.", err=True)
        if self.shard is None:
            return sweep
        return take_shard(sweep, self.shard)


def selection_options(words: Decorator = words_argument, with_shard: bool = False) -> Decorator:
    """Pass `selection: SelectionOptions`. `words` declares the words that may stand in for a sweep."""
    options = [
        words,
        click.option("--sweep", default="default", show_default=True, metavar="S", help=HELP["sweep"]),
        click.option("-k", "keyword", default="", metavar="EXPR", help="Only cases whose ids match, as in pytest."),
        click.option("--where", multiple=True, metavar="WORDS", help=WHERE_HELP),
        click.option("--device", multiple=True, metavar="D", help=HELP["device"]),
        click.option("--flush-l2", is_flag=True, help=HELP["flush_l2"]),
    ]
    if with_shard:
        options.append(click.option("--shard", metavar="I/N", help=HELP["shard"]))
    return option_group("selection", SelectionOptions, options)
