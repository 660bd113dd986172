"""A table names a case by what sets it apart, in fewer words than its id has."""

from collections.abc import Collection

from bagbench.model.axis import spell
from bagbench.model.samples import Outcome


def value_name(outcome: Outcome, axis: str) -> str:
    """Name the case's value of an axis whose name stands elsewhere. A file's name stands for its digest."""
    value = outcome.case[axis]
    definition = outcome.case.benchmark.axes.get(axis)
    if definition and definition.may_name_a_file and outcome.ids_from:
        return outcome.ids_from
    if definition and value in definition.words:
        return definition.words[value]
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    return value if isinstance(value, str) else spell(value)


def axis_name(outcome: Outcome, axis: str) -> str:
    """Name the case's value of an axis so that it is clear beside the values of other axes."""
    case = outcome.case
    definition = outcome.case.benchmark.axes.get(axis)
    if definition and (definition.words or (definition.may_name_a_file and outcome.ids_from)):
        return value_name(outcome, axis)
    return f"{axis}:{value_name(outcome, axis)}" if axis in case.sizes else case.labels[axis]


def named_axes(outcome: Outcome) -> list[str]:
    """List the axes of the id, and those that have a word for their default too."""
    case = outcome.case
    unused = case.benchmark.unused_axes(case.to_dict())
    worded = {name for name, axis in case.benchmark.axes.items() if axis.words and name not in unused}
    return [name for name in case if name in case.labels or name in worded]


def unusual_axes(outcome: Outcome, without: Collection[str] = ()) -> list[str]:
    case = outcome.case
    return [name for name in case.labels if name not in without and (name == "phase" or not case.is_default(name))]


def short_name(outcome: Outcome, without: Collection[str] = ()) -> str:
    """Name the operator and the phase, and of the other axes those that are not at their defaults."""
    words = [axis_name(outcome, axis) for axis in unusual_axes(outcome, without)]
    if "op" not in without:
        words.insert(0, outcome.case.op)
    return " ".join(words)
