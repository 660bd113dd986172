"""Each case is a pytest item. All are measured first, so that each one's samples spread over the whole run."""

from collections.abc import Callable, Collection, Generator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from bagbench.engine.inspection import WorkerInspector
from bagbench.files import refuse_undecodable
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.sweep import Shard, Sweep
from bagbench.plugin import bridge, options
from bagbench.plugin.failures import failing_in_one_line
from bagbench.render.outline import to_terminal
from bagbench.render.streams import protect_streams
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.keywords import keyword_matcher
from bagbench.sweeps.selection import nothing_selected, select
from bagbench.sweeps.shards import take_shard
from bagbench.workflows.run import require_something_measured, run_sweep


class SweepPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.run: Run | None = None
        self.has_benchmarks = False
        self.shard: Shard | None = None
        self.handed_over: set[str] = set()  # The node ids of our items. Any other benchmark is the user's.

    @cached_property
    def sweep(self) -> Sweep:
        option = self.config.getoption
        with WorkerInspector() as inspector:
            sweep = load_sweep(option("sweep"), self.config.rootpath, inspector)
        return select(sweep, devices=option("device"), flush_l2=option("flush_l2"), where=option("where"))

    @cached_property
    def cases(self) -> dict[str, Case]:
        return {case.id: case for case in self.sweep.cases}

    def pytest_sessionstart(self) -> None:
        """Refuse bad input now. Later, an error would come with a traceback, and pytest would still write its files."""
        try:
            with failing_in_one_line():
                refuse_undecodable(self.config.invocation_params.args)
                keyword_matcher(self.config.getoption("keyword"))
                options.protect_inputs(self.config, [*self.sweep.files, *bridge.compared_files(self.config)])
        except pytest.exit.Exception:
            # The reporter would print the message a second time.
            self.config.pluginmanager.set_blocked("terminalreporter")
            raise

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker("operator")
        if not marker:
            return
        self.has_benchmarks = True
        if marker.args:
            ids = [case.id for case in self.sweep.cases if case.op in marker.args]
        else:  # Without a name, the marker takes every operator that has no test of its own.
            ids = [case.id for case in self.sweep.cases if case.benchmark.test_name == metafunc.definition.name]
        metafunc.parametrize("case", ids, ids=ids)  # Left to itself, pytest shortens long ids.

    def _case_of(self, item: pytest.Item) -> Case | None:
        if isinstance(item, pytest.Function) and item.get_closest_marker("operator"):
            return self.cases.get(str(item.callspec.params["case"]))
        return None

    def _sweep_of(self, items: list[pytest.Item]) -> Sweep:
        cases = tuple(case for item in items if (case := self._case_of(item)))
        return replace(self.sweep, cases=cases, shard=self.shard)

    def _deselect(self, items: list[pytest.Item], kept_ids: Collection[str]) -> int:
        """Remove the items of all other cases, in place, and return their number. A user's own tests stay."""
        dropped = {item for item in items if (case := self._case_of(item)) and case.id not in kept_ids}
        items[:] = [item for item in items if item not in dropped]
        self.config.hook.pytest_deselected(items=list(dropped))
        return len(dropped)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        # An operator with no case in this sweep would otherwise show as a skipped item.
        items[:] = [item for item in items if not item.get_closest_marker("operator") or self._case_of(item)]
        yield
        # The shard is taken after -k, as in `bagbench run`.
        typed_shard = self.config.getoption("shard")
        if typed_shard is not None and self.has_benchmarks:
            with failing_in_one_line():
                part = take_shard(self._sweep_of(items), typed_shard)
            self.shard = part.shard
            self._deselect(items, kept_ids={case.id for case in part.cases})

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        is_idle = self.config.getoption("collectonly") or self.config.getoption("setuponly", False)
        if not self.has_benchmarks or is_idle or session.testsfailed or self.config.getoption("benchmark_skip"):
            return (yield)
        selected = self._sweep_of(session.items)
        with failing_in_one_line():
            if not session.items:
                raise nothing_selected(selected, self.config.getoption("keyword"), self.config.getoption("where"))
            if selected.cases:
                self._measure(selected, {item.nodeid for item in session.items})
        if self.run:
            self._drop_items_without_device(session, self.run)
        result = yield
        if self.run:
            with failing_in_one_line():
                require_something_measured(self.run, selected)
        return result

    def _drop_items_without_device(self, session: pytest.Session, run: Run) -> None:
        """The closing lines tell once that a GPU is missing, so its cases need no skip each."""
        kept_ids = {case_id for case_id, outcome in run.outcomes.items() if not run.lacks_device_of(outcome)}
        session.testscollected -= self._deselect(session.items, kept_ids)

    def _table(self, run: Run) -> str:
        # The statistics are slow to import, and a call that measures nothing need not wait for them.
        from bagbench.render.ratio_tables import outline
        from bagbench.render.run_report import render_closing, render_run
        from bagbench.render.verdict_sets import describe_side

        if (axis := self.config.getoption("by")) and run.having("measured"):
            return f"{to_terminal(outline(run, axis, Thresholds(), describe_side(run)))}\n{render_closing(run)}"
        return render_run(run, self.config.getoption("all_cases"))

    def _measure(self, sweep: Sweep, node_ids: set[str]) -> None:
        config = self.config
        protect_streams()  # By now pytest's capturing has put the unprotected streams back.
        is_timing = bridge.is_timing(config)
        options.refuse_what_cannot_be_honoured(config, is_timing)
        bridge.check_before_measuring(config, node_ids)
        if axis := config.getoption("by"):
            from bagbench.render.ratio_tables import require_rows

            require_rows(Run.planned(sweep), axis)
        if is_timing:
            self.run = run_sweep(options.read_request(config, sweep))
        else:
            from bagbench.plugin.in_process import require_devices

            require_devices(sweep)

    @pytest.fixture
    def measure(self) -> Callable[[Any, str], None]:
        """Give the item its case's result."""
        return self._report

    def _report(self, benchmark: Any, case_id: str) -> None:
        bridge.mark_used(benchmark)
        if self.run is None:
            from bagbench.plugin.in_process import run_once

            run_once(self.cases[case_id])
            return
        with failing_in_one_line():
            self._pass_on(benchmark, self.run.outcomes[case_id])

    def _pass_on(self, benchmark: Any, outcome: Outcome) -> None:
        if outcome.status == "measured":
            node_id = bridge.hand_over(benchmark, outcome)
            self.handed_over.add(node_id)
        elif outcome.status == "failed":
            pytest.fail(outcome.reason, pytrace=False)
        else:
            pytest.skip(f"{outcome.status}: {outcome.reason}")

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        if self.run:
            bridge.complete_json(output_json, self.run, self.handed_over)

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        # The momentary frequency would make --benchmark-compare warn of another machine every time.
        for name in ("hz_actual", "hz_actual_friendly"):
            machine_info.get("cpu", {}).pop(name, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_benchmark_group_stats(self, benchmarks: list[dict[str, Any]]) -> list[Any] | None:
        """Hide pytest-benchmark's table, which is twice as wide as ours, unless an option asks for it."""
        only_ours = all(benchmark["fullname"] in self.handed_over for benchmark in benchmarks)
        if self.run and only_ours and not options.wants_pytest_benchmark_table(self.config):
            return []
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        """Report errors in one line while pytest-benchmark writes its files and the tables are drawn."""
        with failing_in_one_line() if self.has_benchmarks else nullcontext():
            try:
                yield
            except OSError as error:  # A failed write does not name its file.
                if not error.filename and (path := self.config.getoption("benchmark_json")):
                    error.filename = path
                raise

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        if self.run and not self.config.getoption("benchmark_quiet"):
            terminalreporter.section("bagbench")
            terminalreporter.write_line(self._table(self.run))
        try:
            yield
        except bridge.PerformanceRegression:  # The regression is already listed, and would end in a traceback.
            assert terminalreporter._session
            terminalreporter._session.exitstatus = pytest.ExitCode.TESTS_FAILED
