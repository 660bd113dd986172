"""Names the sides of a comparison by what differs between them."""

from collections.abc import Sequence

from bagbench.model.run import Run
from bagbench.model.variant import Variant


def _axis_value(axis: str, variant: Variant, run: Run) -> str:
    """Return the side's value, which is the sweep's unless the side sets one. A user's file is shown as typed."""
    for override in variant.overrides:
        name, _, typed = override.partition("=")
        if name.strip().lower() == axis.lower():
            return typed.strip()
    cases = [outcome.case for outcome in run.outcomes.values()]
    values = {case.get(axis, case.get(axis.lower())) for case in cases}
    if len(values) != 1:
        return "as swept"
    value = values.pop()
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _traits(variant: Variant, run: Run, all_variants: Sequence[Variant]) -> dict[tuple[str, str], str]:
    """Describe the side in each respect in which sides can differ. All sides get the same keys."""
    axes = dict.fromkeys(word.partition("=")[0].strip() for side in all_variants for word in side.overrides)
    variables = dict.fromkeys(name for side in all_variants for name in side.variables)
    traits = {}
    for axis in axes:
        traits["axis", axis.lower()] = f"{axis}={_axis_value(axis, variant, run)}"
    for name in variables:
        traits["variable", name] = f"{name}={variant.variables[name]}" if name in variant.variables else f"no {name}"
    traits["build", "torch"] = f"torch {run.environment.torch}"
    return traits


def side_names(variants: Sequence[Variant], runs: Sequence[Run]) -> list[str]:
    """Name each side, preferring a name that the user gave. A name is empty where nothing tells the sides apart."""
    traits_by_side = [_traits(variant, run, variants) for variant, run in zip(variants, runs, strict=True)]
    differing = [key for key in traits_by_side[0] if len({traits[key] for traits in traits_by_side}) > 1]
    return [
        variant.label or " ".join(traits[key] for key in differing)
        for variant, traits in zip(variants, traits_by_side, strict=True)
    ]
