"""Names the sides of a comparison by what differs between them."""

from collections.abc import Sequence

from bagbench.model.run import Run
from bagbench.model.variant import Variant


def _axis_value(axis: str, variant: Variant, run: Run) -> str:
    """Return the side's value, which is the sweep's unless the side sets one. A user's file is shown as typed."""
    for word in variant.overrides:
        if (parts := word.partition("="))[0].strip().lower() == axis.lower():
            return parts[2].strip()
    values = {own.case.get(axis, own.case.get(axis.lower())) for own in run.outcomes.values()}
    value = values.pop() if len(values) == 1 else "as swept"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _traits(variant: Variant, run: Run, everyone: Sequence[Variant]) -> dict[str, str]:
    axes = dict.fromkeys(word.partition("=")[0].strip() for own in everyone for word in own.overrides)
    variables = dict.fromkeys(name for own in everyone for name in own.variables)
    return {
        **{axis.lower(): f"{axis}={_axis_value(axis, variant, run)}" for axis in axes},
        **{
            f"${name}": f"{name}={variant.variables[name]}" if name in variant.variables else f"no {name}"
            for name in variables
        },
        "$": f"torch {run.environment.torch}",
    }


def side_names(variants: Sequence[Variant], runs: Sequence[Run]) -> list[str]:
    """Name each side, preferring a name that the user gave. A name is empty where nothing tells the sides apart."""
    traits = [_traits(variant, run, variants) for variant, run in zip(variants, runs, strict=True)]
    differing = [key for key in traits[0] if len({own[key] for own in traits}) > 1]
    return [
        variant.label or " ".join(own[key] for key in differing) for variant, own in zip(variants, traits, strict=True)
    ]
