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
from bagbench.render.headline import headline
from bagbench.render.overview import Overview, View
from bagbench.render.verdict_sets import of_comparison, of_history
from bagbench.units import plural
from bagbench.workflows.archive_reading import read_snapshots, snapshots_by_key


@dataclass
class RunArchive:
    # The keys make a copy of a run count once.
    runs: dict[tuple[str, str], list[Snapshot]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def snapshots(self) -> list[Snapshot]:
        return [snapshot for parts in self.runs.values() for snapshot in parts]

    def _keep(self, path: Path | None, key: tuple[str, str], parts: list[Snapshot]) -> None:
        if not parts:
            self.warnings.append(f"Passed over {path}: it holds no case.")
        self.runs[key] = parts
        self.files += filter(None, [path])

    def add(self, run: Run) -> None:
        self._keep(run.path, *snapshots_by_key(run))

    def add_folder(self, folder: Path) -> None:
        others = []
        files = candidate_files(folder)
        for file, found in zip(files, read_snapshots(files), strict=True):
            if isinstance(found, NotARun):
                others.append(file.name)
            elif isinstance(found, InputError):
                self.warnings.append(f"Passed over {found}")
            else:
                self._keep(file, *found)
        if others:
            names = first_few(others)
            self.warnings.append(f"Passed over {plural(len(others), 'file')} of other kinds in {folder}: {names}")

    def join_shards(self, folder: Path) -> None:
        """If the folder's newest run is a shard, its whole run takes the place of the shards, as in `compare`."""
        inside = [shot for shot in self.snapshots if shot.run.path and shot.run.path.is_relative_to(folder)]
        if not inside or not (newest := max(inside, key=made_at).run).shard or newest.pairing:
            return
        try:
            whole = read_newest(folder)
        except InputError as error:
            self.warnings.append(str(error))
            return
        for shot in (shot for shot in inside if shot.run.path in whole.parts):
            self.runs.pop(shot.run.key, None)
        self.add(whole)


def _read_again(series: Series) -> Run | None:
    """A history keeps no samples. A pipe cannot be read twice."""
    run = series.snapshots[-1].run
    with contextlib.suppress(InputError):
        if run.path and (run.path.is_file() or run.path.is_dir()) and (found := read_newest(run.path)).key == run.key:
            return found
    return None


def view_of(series: Series, thresholds: Thresholds, window: int) -> View:
    history = History(series, thresholds, window)
    return View(
        history, of_history(history) if len(series.snapshots) > 1 else None, read_last=partial(_read_again, series)
    )


def views_up_to(tonight: Run, archive: RunArchive, thresholds: Thresholds, window: int) -> list[View]:
    """Return the series that tonight's run is part of, up to it. The archive gets a warning of every other run."""
    archive.add(tonight)
    parts = archive.runs[tonight.key]
    views = []
    for series in group_into_series(archive.snapshots):
        for end in (number for number, shot in enumerate(series.snapshots, 1) if shot in parts):
            views.append(view_of(Series(series.snapshots[:end]), thresholds, window))
    if views:
        archive.warnings += runs_left_out(archive.snapshots, [view.history.series for view in views])
    return views


def _series_view(series: Series, thresholds: Thresholds, window: int) -> View:
    """Prefer paired verdicts where the last run has a partner, since they are far sharper than the history's."""
    pairing = series.snapshots[-1].run.pairing
    sides = {shot.run.side: shot.run.path for shot in series.snapshots if pairing and shot.run.pairing == pairing}
    if (base := sides.get("base")) and (new := sides.get("new")):
        comparison = Comparison(read_run(base), read_run(new), thresholds)
        return View(History(series, thresholds, window), of_comparison(comparison), read_last=lambda: comparison.new)
    return view_of(series, thresholds, window)


def _pair_view(base: Run, new: Run, thresholds: Thresholds, verdicts: VerdictSet | None = None) -> View:
    base = under_new_names(base, new)
    history = History(Series([whole_snapshot(base), whole_snapshot(new)]), thresholds)
    verdicts = verdicts or of_comparison(Comparison(base, new, thresholds))
    return View(history, verdicts, is_pair=True, read_last=lambda: new)


def _of_verdict_file(path: Path, thresholds: Thresholds) -> Overview | None:
    """Build an overview from a verdict file. Its runs add charts, if they are still where it says."""
    if not (verdicts := read_verdicts(path)):
        return None
    with contextlib.suppress(InputError, KeyError, TypeError):
        base, new = (read_run(Path(verdicts.header[side]["path"])) for side in ("base", "new"))
        again = of_comparison(Comparison(base, new, thresholds))
        are_its_runs = all(
            verdicts.header[side].get("id", run.id) == run.id for side, run in (("base", base), ("new", new))
        )
        if are_its_runs and set(again.frame["id"]) == set(verdicts.frame["id"]):
            view = _pair_view(base, new, thresholds, replace(verdicts, commands=again.commands))
            return Overview(view.verdicts, [view])
    return Overview(verdicts, [], [f"The runs behind {path} are not at hand, so only its verdicts are shown."])


def _direct_pair(archive: RunArchive, named: bool) -> Iterator[Snapshot]:
    """Yield the newest run and its `ab` partner, or else the only two runs, if they are alike or named."""
    runs = [parts[0] for parts in archive.runs.values() if parts]
    pairing = max(runs, key=made_at).run.pairing
    partners = [shot for shot in runs if pairing and shot.run.pairing == pairing]
    if len(partners) == 2:
        yield from sorted(partners, key=lambda shot: shot.run.side == "new")
    elif len(runs) == 2 and named:
        yield from runs
    elif len(runs) == 2 and not any(differences(runs[0].run, runs[1].run, Effect.SPLITS_HISTORY)):
        yield from in_build_order(runs)


def _about_the_judged_run(archive: RunArchive, views: list[View]) -> Iterator[str]:
    """Warn that the conclusion is about the last build of the first series, where the reader may expect another."""
    series = views[0].history.series
    last = views[0].history.last
    if made_at(newest := max(series.snapshots, key=made_at)) > made_at(last):
        yield (
            f"The conclusion is about the last build, {last.label}. The newest run, {newest.run.path}, is of the "
            f"earlier build {newest.build}; `bagbench gate` judges it."
        )
    yield from runs_left_out(archive.snapshots, [series])


def _with_regressions(views: list[View], window: int) -> list[View]:
    """Find the histories that end in a regression. One whose machine has been idle for a whole window is past."""

    def is_current(view: View) -> bool:
        end = max(map(made_at, view.history.series.snapshots))
        return all(sum(made_at(shot) > end for shot in other.history.series.snapshots) < window for other in views)

    histories = (view for view in views if not view.is_pair and not view.history.last.run.pairing and is_current(view))
    return [view for view in histories if view.verdicts and view.verdicts.exit_status == ExitStatus.REGRESSION]


def _with_machines(views: list[View], troubled: list[View]) -> VerdictSet | None:
    """Where there are several series, the conclusion names its own machine, and every other that has a regression."""
    first = views[0]
    verdicts = views[0].verdicts
    if not verdicts or len(views) == 1:
        return verdicts
    own = [] if first.is_pair else [f"That is on {first.name}"]
    others = [
        f"On {v.name}: {headline(v.verdicts.records).rstrip('.')}" for v in troubled if v.verdicts and v is not first
    ]
    return replace(verdicts, remarks=[*own, *verdicts.remarks, *others])


def read_overview(paths: Sequence[Path], thresholds: Thresholds, window: int) -> tuple[Overview, list[Path]]:
    """Return the overview, and the files that were read."""
    archive = RunArchive()
    for path in paths:
        try:
            archive.add_folder(path) if path.is_dir() else archive.add(read_run(path))
        except NotARun:
            if len(paths) == 1 and (overview := _of_verdict_file(path, thresholds)):
                return overview, [path]
            raise
        if path.is_dir():
            archive.join_shards(path)
    if not archive.snapshots:
        problem = f"{', '.join(map(str, paths))}: holds no stored run. Make one with `bagbench run`."
        raise InputError("\n  ".join([problem, *archive.warnings[:5]]))
    pair = [read_newest(shot.run.path) for shot in _direct_pair(archive, list(paths) == archive.files) if shot.run.path]
    views = [_pair_view(pair[0], pair[1], thresholds)] if pair else []
    if not pair or len(archive.runs) > 2:
        views += [_series_view(series, thresholds, window) for series in group_into_series(archive.snapshots)]
    troubled = _with_regressions(views, window)
    if troubled and not pair:
        views.sort(key=lambda view: view is not troubled[0])
    if not pair:
        archive.warnings += _about_the_judged_run(archive, views)
    return Overview(_with_machines(views, troubled), views, archive.warnings), archive.files
