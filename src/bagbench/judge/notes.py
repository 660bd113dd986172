"""The notes that go with a verdict. They are made from its typed fields, and never read back."""

from bagbench.model.verdict import Kind, Reason

_CAUSES = {
    Reason.NOISY: "too noisy",
    Reason.TOO_FEW_PAIRS: "too noisy",
    Reason.BUSY: "the machine was too busy",
    Reason.NEAR_THRESHOLD: "the change is close to the threshold",
    Reason.ONE_PROCESS: "one process a side gives no noise estimate",
    Reason.FOREIGN: "another tool's times are too noisy",
    Reason.RECOVERING: "slower lately, but the last run looks recovered",
    Reason.INPUTS_DIFFER: "its inputs differ between the runs, so it was not compared",
    Reason.NO_PAST_HERE: "its shard ran under other conditions than in the history",
}
# Each remedy would settle a case that is inconclusive for that reason.
REMEDIES = {
    Reason.NOW_SKIPPED: "a free GPU",
    Reason.NOISY: "`bagbench ab`",
    Reason.TOO_FEW_PAIRS: "a larger --budget",
    Reason.BUSY: "an idle machine",
    Reason.NEAR_THRESHOLD: "another --threshold",
    Reason.ONE_PROCESS: "`bagbench ab`",
    Reason.FOREIGN: "repeating the runs on a quiet machine",
    Reason.RECOVERING: "the next run",
    Reason.INPUTS_DIFFER: "measuring both builds on the same inputs",
    Reason.CONFIRMATION_BROKE: "`bagbench ab`",
    Reason.NOT_REACHED: "a whole run",
    Reason.BASE_NOT_REACHED: "a whole run",
    Reason.NO_PAST_HERE: "a run on the usual machine",
    Reason.NEVER_RAN: "a whole run",
}
_CHANGES = {Kind.SLOWER: "slowdown", Kind.ACCEPTED: "slowdown", Kind.FASTER: "speed-up"}


def joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def why_undecided(reason: Reason) -> str:
    return f"{_CAUSES[reason]}; {REMEDIES[reason]} would settle it" if reason in _CAUSES else ""


def how_timed(kind: Kind, intermittent: bool, on_wall_time: bool) -> str:
    notes = []
    if intermittent:
        change = f"the {_CHANGES[kind]} is" if kind in _CHANGES else "a change may be"
        notes.append(f"{change} intermittent, so its ratio and times follow the mean")
    if on_wall_time:
        notes.append("judged on wall time, since it does no device work or waits for the device")
    return joined(*notes)
