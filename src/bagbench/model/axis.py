"""An axis is one parameter of a benchmark, which a sweep can vary."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from bagbench.model import values
from bagbench.model.space import Space
from bagbench.model.values import Reader, Value

_LONGEST_VALUE = 32  # A value of more characters than this stands in an id with a digest.
_MOST_LISTED_VALUES = 10_000  # A choice: a search would not get through more.
_NOT_IN_AN_ID = re.compile(r"[^\w:+.\[\]/-]")  # `pytest -k` cannot select an id that holds one of these.


@dataclass(frozen=True)
class Axis:
    """An id leaves out an axis that stands at its default, so a released default may never change."""

    read: Reader
    default: Value
    always_in_id: bool = False
    is_size: bool = False  # Time grows with it, so reports give it a column and a curve.
    splits_families: bool = False  # Cases that differ in it, or in a size, are not worth holding at the same time.
    is_list_length: bool = False  # A case holds this many entries, which count against the limit of a sweep.
    may_name_a_file: bool = False  # A value may hold the digest of what was read from a file.
    takes_code: bool = False  # A value may also name a user's function, as FILE.py:NAME.
    needs_no_name: bool = False  # A sentence can give its value alone, as in "cuda".
    words: Mapping[Value, str] = field(default_factory=dict)  # Sentences use these adjectives for its values.
    space: Sequence[Value] = ()  # The values that a search may explore.
    plain: Value = None  # The value from which a search starts, where the default is too costly for that.

    def exploring(self, space: Sequence[Value], plain: Value = None) -> "Axis":
        return replace(self, space=space, plain=plain)

    def within(self, space: Space) -> "Axis":
        """Take a user's space. Raise TypeError or InputError if it does not suit the axis."""
        if not isinstance(space.values, list | tuple | range) or not space.values:
            raise TypeError(f"the values of a Space must be a list or a range, and not empty, but are {space.values!r}")
        if isinstance(space.values, range) and self.is_size:
            self.read(space.values[0])
            self.read(space.values[-1])
            return self.exploring(space.values if space.values.step > 0 else space.values[::-1])
        if len(space.values) > _MOST_LISTED_VALUES:
            raise TypeError(f"a Space may list {_MOST_LISTED_VALUES:,} values. Give a range of whole numbers for more")
        return self.exploring(list(dict.fromkeys(map(self.read, space.values))))

    @classmethod
    def like(cls, default: object) -> "Axis":
        """Make an axis that takes the type of its default. Raise TypeError for a type that a sweep cannot hold."""
        if isinstance(default, bool):
            return cls(values.boolean, default, space=(False, True))
        if isinstance(default, int):
            return cls(values.whole_number(-values.LARGEST_COUNT), int(default), is_size=True)
        if isinstance(default, float):
            return cls(values.number, values.number(default))
        if isinstance(default, str):
            return cls(values.text, str(default))
        raise TypeError(f"a default must be one number, string or bool, but is {default!r}")


# Every benchmark has these.
COMMON_AXES = {
    "seed": Axis(values.whole_number(0, 2**32 - 1), 0),
    "threads": Axis(values.whole_number(1, 4096), 1, splits_families=True),
    "device": Axis(values.device, "cpu", always_in_id=True, needs_no_name=True, splits_families=True),
}
# A suite may also take these two. Reports group cases by their phase, and the CUDA clock obeys `flush_l2`.
PHASES = ("forward", "backward", "step")
PHASE = Axis(
    values.one_of(*PHASES), "forward", space=PHASES, always_in_id=True, needs_no_name=True, splits_families=True
)
FLUSH_L2 = Axis(values.boolean, False)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def spell(value: object) -> str:
    """Spell a value in the characters that an id may hold. Different values get different spellings."""
    if isinstance(value, tuple):
        joined = "+".join(map(str, value))
        return f"[{joined}]" if len(joined) <= _LONGEST_VALUE else f"[{len(value)}x{_digest(joined)}]"
    text = str(value)
    if isinstance(value, str) and _NOT_IN_AN_ID.search(text):
        return f"{_NOT_IN_AN_ID.sub('_', text)[:_LONGEST_VALUE]}.{_digest(text)}"
    return text


def axis_label(name: str, value: object) -> str:
    """Return the text that stands for one axis in an id."""
    if isinstance(value, bool):
        return name if value else f"no_{name}"
    return spell(value) if name in ("op", "phase", "device") else f"{name}:{spell(value)}"
