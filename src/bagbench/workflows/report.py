"""Turns files and folders into an overview of one run, of a comparison, or of a history."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bagbench.errors import InputError
from bagbench.formats.reader import candidate_files, read_newest, read_run
from bagbench.formats.renames import under_new_names
from bagbench.formats.verdict_files import read_verdicts
from bagbench.judge.comparison import Comparison
from bagbench.judge.conditions import Effect, differences
from bagbench.judge.history import History
from bagbench.judge.left_out import first_few, runs_left_out
from bagbench.judge.series import Series, group_into_series, in_build_order, made_at
from bagbench.judge.snapshots import Snapshot, whole_snapshot
from bagbench.judge.status import ExitStatus
from bagbench.judge.thresholds import Thresholds
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.run import NotARun, Run
from bagbench.render.headline import headline, size_of_regression
from bagbench.render.overview import Overview, View
from bagbench.render.verdict_sets import of_comparison, of_history
from bagbench.units import plural
from bagbench.workflows.archive_reading import read_snapshots, snapshots_by_key

_WARNINGS_IN_AN_ERROR = 5  # A choice: a folder of other files would give a warning for each.


@dataclass
class RunArchive:
    """The runs that were read, each under its key, so that a copy of a run counts once."""

    runs: dict[tuple[str, str], list[Snapshot]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def snapshots(self) -> list[Snapshot]:
        return [snapshot for of_run in self.runs.values() for snapshot in of_run]

    def _keep(self, path: Path | None, key: tuple[str, str], snapshots: list[Snapshot]) -> None:
        if not snapshots:
            self.warnings.append(f"Passed over {path}: it holds no case.")
        self.runs[key] = snapshots
        if path:
            self.files.append(path)

    def add(self, run: Run) -> None:
        self._keep(run.path, *snapshots_by_key(run))

    def add_folder(self, folder: Path) -> None:
        others = []
        files = candidate_files(folder)
        for file, content in zip(files, read_snapshots(files), strict=True):
            if isinstance(content, NotARun):
                others.append(file.name)
            elif isinstance(content, InputError):
                self.warnings.append(f"Passed over {content}")
            else:
                self._keep(file, *content)
        if others:
            names = first_few(others)
            self.warnings.append(f"Passed over {plural(len(others), 'file')} of other kinds in {folder}: {names}")

    def join_shards(self, folder: Path) -> None:
        """If the folder's newest run is a shard, its whole run takes the place of the shards, as in `compare`."""
        inside = [
            snapshot for snapshot in self.snapshots if snapshot.run.path and snapshot.run.path.is_relative_to(folder)
        ]
        if not inside:
            return
        newest = max(inside, key=made_at).run
        if not newest.shard or newest.pairing:
            return
        try:
            whole = read_newest(folder)
        except InputError as error:
            self.warnings.append(str(error))
            return
        for snapshot in inside:
            if snapshot.run.path in whole.parts:
                self.runs.pop(snapshot.run.key, None)
        self.add(whole)


def _read_again(series: Series) -> Run | None:
    """Return the last run with its samples, unless it came through a pipe or its file has changed."""
    last = series.snapshots[-1].run
    if not last.path or not (last.path.is_file() or last.path.is_dir()):
        return None
    try:
        run = read_newest(last.path)
    except InputError:
        return None
    return run if run.key == last.key else None


def view_of(series: Series, thresholds: Thresholds, window: int) -> View:
    history = History(series, thresholds, window)
    verdicts = of_history(history) if len(series.snapshots) > 1 else None
    return View(history, verdicts, read_last=partial(_read_again, series))


def views_up_to(tonight: Run, archive: RunArchive, thresholds: Thresholds, window: int) -> list[View]:
    """Return the series that tonight's run is part of, up to it. The archive gets a warning of every other run."""
    archive.add(tonight)
    tonights_snapshots = archive.runs[tonight.key]
    views = []
    for series in group_into_series(archive.snapshots):
        for count, snapshot in enumerate(series.snapshots, 1):
            if snapshot in tonights_snapshots:
                views.append(view_of(Series(series.snapshots[:count]), thresholds, window))
    if views:
        archive.warnings += runs_left_out(archive.snapshots, [view.history.series for view in views])
    return views


def _series_view(series: Series, thresholds: Thresholds, window: int) -> View:
    """Prefer paired verdicts where the last run has a partner, since they are far sharper than the history's."""
    pairing = series.snapshots[-1].run.pairing
    runs = [snapshot.run for snapshot in series.snapshots]
    paths = {run.side: run.path for run in runs if pairing and run.pairing == pairing}
    if (base := paths.get("base")) and (new := paths.get("new")):
        comparison = Comparison(read_run(base), read_run(new), thresholds)
        return View(History(series, thresholds, window), of_comparison(comparison), read_last=lambda: comparison.new)
    return view_of(series, thresholds, window)


def _pair_view(base: Run, new: Run, thresholds: Thresholds, verdicts: VerdictSet | None = None) -> View:
    base = under_new_names(base, new)
    history = History(Series([whole_snapshot(base), whole_snapshot(new)]), thresholds)
    verdicts = verdicts or of_comparison(Comparison(base, new, thresholds))
    return View(history, verdicts, is_pair=True, read_last=lambda: new)


def _run_behind(verdicts: VerdictSet, side: str) -> Run:
    entry = verdicts.header[side]
    run = read_run(Path(entry["path"]))
    if entry.get("id", run.id) != run.id:
        raise InputError(f"{run.path} now holds another run.")
    return run


def _of_verdict_file(path: Path, thresholds: Thresholds) -> Overview | None:
    """Build an overview from a verdict file. Its runs add charts, if they are still where it says."""
    if not (verdicts := read_verdicts(path)):
        return None
    with contextlib.suppress(InputError, KeyError, TypeError):
        base = _run_behind(verdicts, "base")
        new = _run_behind(verdicts, "new")
        judged_again = of_comparison(Comparison(base, new, thresholds))
        if set(judged_again.frame["id"]) == set(verdicts.frame["id"]):
            verdicts = replace(verdicts, commands=judged_again.commands)
            return Overview(_with_size(verdicts), [_pair_view(base, new, thresholds, verdicts)])
    warning = f"The runs behind {path} are not at hand, so only its verdicts are shown."
    return Overview(_with_size(verdicts), [], [warning])


def _direct_pair(archive: RunArchive, are_named: bool) -> list[Snapshot]:
    """Return the newest run and its `ab` partner, or else the only two runs, if they are alike or named."""
    runs = [snapshots[0] for snapshots in archive.runs.values() if snapshots]
    pairing = max(runs, key=made_at).run.pairing
    partners = [snapshot for snapshot in runs if pairing and snapshot.run.pairing == pairing]
    if len(partners) == 2:
        return sorted(partners, key=lambda snapshot: snapshot.run.side == "new")
    if len(runs) != 2:
        return []
    if are_named:
        return runs
    if any(differences(runs[0].run, runs[1].run, Effect.SPLITS_HISTORY)):
        return []
    return list(in_build_order(runs))


def _about_the_judged_run(archive: RunArchive, view: View) -> Iterator[str]:
    """Warn that the conclusion is about the view's last build, where the reader may expect another."""
    series = view.history.series
    last = view.history.last
    newest = max(series.snapshots, key=made_at)
    if made_at(newest) > made_at(last):
        yield (
            f"The conclusion is about the last build, {last.label}. The newest run, {newest.run.path}, is of the "
            f"earlier build {newest.build}; `bagbench gate` judges it."
        )
    yield from runs_left_out(archive.snapshots, [series])


def _is_retired(view: View, views: list[View], window: int) -> bool:
    """Tell whether another series has a whole window of runs that are newer than all of this one's."""
    end = max(map(made_at, view.history.series.snapshots))
    for other in views:
        newer = [snapshot for snapshot in other.history.series.snapshots if made_at(snapshot) > end]
        if len(newer) >= window:
            return True
    return False


def _ending_in_regressions(views: list[View], window: int) -> list[View]:
    regressed = [view for view in views if view.verdicts and view.verdicts.exit_status == ExitStatus.REGRESSION]
    histories = [view for view in regressed if not view.is_pair and not view.history.last.run.pairing]
    return [view for view in histories if not _is_retired(view, views, window)]


def _with_size(verdicts: VerdictSet) -> VerdictSet:
    new_side = verdicts.header.get("new")
    new_build = (new_side.get("name") or new_side.get("torch")) if isinstance(new_side, dict) else None
    return replace(verdicts, remarks=[*size_of_regression(verdicts.records, new_build), *verdicts.remarks])


def _conclusion(views: list[View], regressed: list[View]) -> VerdictSet | None:
    """Where there are several series, the conclusion names its own machine, and every other that has a regression."""
    first = views[0]
    if first.verdicts is None:
        return None
    verdicts = _with_size(first.verdicts)
    remarks = list(verdicts.remarks)
    if len(views) > 1 and not first.is_pair:
        remarks.append(f"That is on {first.name}")
    for view in regressed:
        if view.verdicts and view is not first:
            remarks.append(
                f"On {view.name}: {headline(view.verdicts.records, effect=view.verdicts.effect).rstrip('.')}"
            )
    return replace(verdicts, remarks=remarks)


def _of_archive(archive: RunArchive, are_named: bool, thresholds: Thresholds, window: int) -> Overview:
    """`are_named` tells that the user named each file, and no folder."""
    pair = [read_newest(snapshot.run.path) for snapshot in _direct_pair(archive, are_named) if snapshot.run.path]
    views = [_pair_view(pair[0], pair[1], thresholds)] if pair else []
    if not pair or len(archive.runs) > 2:
        views += [_series_view(series, thresholds, window) for series in group_into_series(archive.snapshots)]
    regressed = _ending_in_regressions(views, window)
    if not pair:
        if regressed:
            views.sort(key=lambda view: view is not regressed[0])
        archive.warnings += _about_the_judged_run(archive, views[0])
    return Overview(_conclusion(views, regressed), views, archive.warnings)


def read_overview(paths: Sequence[Path], thresholds: Thresholds, window: int) -> tuple[Overview, list[Path]]:
    """Return the overview, and the files that were read."""
    archive = RunArchive()
    for path in paths:
        if path.is_dir():
            archive.add_folder(path)
            archive.join_shards(path)
            continue
        try:
            archive.add(read_run(path))
        except NotARun:
            if len(paths) == 1 and (overview := _of_verdict_file(path, thresholds)):
                return overview, [path]
            raise
    if not archive.snapshots:
        problem = f"{', '.join(map(str, paths))}: holds no stored run. Make one with `bagbench run`."
        raise InputError("\n  ".join([problem, *archive.warnings[:_WARNINGS_IN_AN_ERROR]]))
    are_named = list(paths) == archive.files
    return _of_archive(archive, are_named, thresholds, window), archive.files
