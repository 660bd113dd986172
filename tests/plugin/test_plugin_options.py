"""An option counts wherever pytest takes it from."""

from pathlib import Path

import pytest
from _pytest.config import _prepareconfig

from bagbench import InputError
from bagbench.plugin import options

MAX_TIME = "--benchmark-max-time=1"  # pytest-benchmark's default is the same, so the parsed value tells nothing.


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """Parse a command line as pytest does, in a folder whose args.txt holds `in_file`."""
    monkeypatch.chdir(tmp_path)
    configs = []

    def parse(words=(), addopts="", variable="", in_file=MAX_TIME):
        Path("pytest.ini").write_text(f"[pytest]\naddopts = {addopts}\n")
        Path("args.txt").write_text(f"{in_file}\n")
        Path("outer.txt").write_text("@args.txt\n")
        monkeypatch.setenv("PYTEST_ADDOPTS", variable)
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        config = _prepareconfig(["-s", "-p", "benchmark", "--assert=plain", *words], [options])
        configs.append(config)
        options.remember_typed_options(config)
        return config

    yield parse
    for config in configs:
        config._ensure_unconfigure()


@pytest.mark.parametrize(
    "source",
    [
        {"words": ["@args.txt"]},
        {"words": ["@args.txt"], "in_file": "--benchmark-max-time\n1"},
        {"words": ["@outer.txt"]},
        {"words": ["-o", f"addopts={MAX_TIME}"]},
        {"words": ["-o", "addopts=@args.txt"]},
        {"words": ["@args.txt"], "in_file": f"-o\naddopts={MAX_TIME}"},
        {"addopts": MAX_TIME},
        {"addopts": "@args.txt"},
        {"variable": MAX_TIME},
        {"variable": "@args.txt"},
    ],
    ids=str,
)
def test_max_time_counts_however_it_is_given(configured, source):
    assert options.read_settings(configured(**source)).max_time == 1


def test_the_limit_is_measured_only_when_asked_for(configured):
    assert options.read_settings(configured(["--limit"])).limit
    assert not options.read_settings(configured()).limit


def test_an_option_that_was_overridden_away_does_not_count(configured):
    config = configured(["-o", "addopts="], addopts=MAX_TIME)
    assert options.read_settings(config).max_time is None


def test_an_option_in_a_file_is_refused_as_on_the_command_line(configured):
    config = configured(["@args.txt"], in_file="--benchmark-cprofile=tottime")
    Path("args.txt").unlink()
    with pytest.raises(InputError, match="--benchmark-cprofile cannot be honoured"):
        options.refuse_what_cannot_be_honoured(config, is_timing=True)


def test_an_option_that_needs_times_is_refused_when_none_are_taken(configured):
    config = configured(["--benchmark-save=first"])
    options.refuse_what_cannot_be_honoured(config, is_timing=True)
    with pytest.raises(InputError, match="takes no times"):
        options.refuse_what_cannot_be_honoured(config, is_timing=False)


@pytest.mark.parametrize(
    "option", ["--processes", "--benchmark-min-rounds", "--benchmark-max-time", "--benchmark-min-time"]
)
def test_every_number_has_a_limit(configured, option):
    with pytest.raises(InputError, match=f"{option}=.*The limit is"):
        options.read_settings(configured([f"{option}={10**9}"]))


@pytest.mark.parametrize("option", ["--processes", "--case-timeout", "--benchmark-min-time"])
def test_zero_is_refused(configured, option):
    with pytest.raises(InputError, match=f"{option}=.*above zero"):
        options.read_settings(configured([f"{option}=0"]))
