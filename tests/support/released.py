"""What a release offers and stores, described in the same way for that release and for today's code.

Run with a release's own interpreter, `python -m support.released CHECKOUT FOLDER` in tests/ records it.
FOLDER must already hold sweep.toml, digests.toml and accepted.toml. released_kinds.py records further kinds of file.
"""

import contextlib
import gzip
import inspect
import json
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import click
import numpy as np
import torch
from click.testing import CliRunner

import bagbench
from bagbench import plugin
from bagbench.cli import main
from support import forking

VERDICT_FILES = "--json {0}.json --csv {0}.csv --junit {0}.xml"
# Commands that make files from other stored files, and measure nothing.
DERIVED = [
    "merge shard-1.json shard-2.json --out merged.json",
    "compare ab-base.json ab-new.json " + VERDICT_FILES.format("compare"),
    "gate ab-new.json --history history --stable ab-base.json --accepted accepted.toml "
    "--json gate.json --junit gate.xml",
    "export run.json --format csv --out export.csv",
    "export run.json --format operator-benchmark --out export-operator-benchmark.csv",
    "export run.json --format hud --out export-hud.json",
    "trace stats trace.pt --json trace-stats.json",
    "trace prepare --data trace.pt --out-dir prepared --T-range 1,3 --num-train 2",
]
# A finished journal needs no build, so these versions are never installed.
BISECT = "bisect 2.4.0 2.5.0 --sweep sweep.toml -k embedding_bag --json bisect.json --out-dir search"
EXPLAIN = "explain --sweep sweep.toml -k rows:11 --budget 1s --json explain.json"


def command_surface(command=main, name="bagbench"):
    """Every command's arguments and flags, with what a script relies on."""

    def describe(parameter):
        info = parameter.to_info_dict()
        return {
            "required": parameter.required,
            "takes_value": not info.get("is_flag"),
            "repeats": parameter.multiple or parameter.nargs == -1,
            "choices": list(info["type"].get("choices", [])),
        }

    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    by_position = {f"argument {number}": describe(argument) for number, argument in enumerate(arguments, 1)}
    surface = {name: by_position | {flag: describe(option) for option in options for flag in option.opts}}
    for word, subcommand in getattr(command, "commands", {}).items():
        surface |= command_surface(subcommand, f"{name} {word}")
    return surface


def plugin_surface():
    parser = mock.Mock()
    plugin.pytest_addoption(parser)
    return {
        flag: {
            "required": False,
            "takes_value": call.kwargs.get("action") != "store_true",
            "repeats": call.kwargs.get("action") == "append",
            "choices": list(call.kwargs.get("choices", [])),
        }
        for call in parser.getgroup.return_value.addoption.call_args_list
        for flag in call.args
    }


def python_surface():
    """Each public function's parameters, as name, kind and default."""
    public = {name: getattr(bagbench, name) for name in bagbench.__all__}
    public |= {f"functional.{name}": getattr(bagbench.functional, name) for name in bagbench.functional.__all__}
    return {
        name: [
            [
                parameter.name,
                parameter.kind.name,
                None if parameter.default is parameter.empty else repr(parameter.default),
            ]
            for parameter in (inspect.signature(thing).parameters.values() if inspect.isfunction(thing) else [])
        ]
        for name, thing in public.items()
    }


def listed_ids(sweep):
    return CliRunner().invoke(main, ["list", "--sweep", str(sweep)], catch_exceptions=False).stdout.split()


def run_pytest(checkout, *words):
    command = [sys.executable, "-m", "pytest", "benchmarks", "-p", "no:cacheprovider", *map(str, words)]
    done = forking.run(command, cwd=checkout)
    done.check_returncode()
    return done.stdout


def node_ids(checkout, sweep):
    return [
        line for line in run_pytest(checkout, "--collect-only", "-q", f"--sweep={sweep}").split("\n") if "::" in line
    ]


def input_digests(sweep):
    from bagbench.engine.worker.building import build as build_operator
    from bagbench.sweeps.files import load_sweep

    return {case.id: build_operator(case).digest for case in load_sweep(str(sweep)).cases}


def table_of(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))


def call(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code in (0, 1), f"{line}: {result.output}"


def _record_measurements(checkout):
    from support.helpers import planted_build

    # The second build wraps the kernel, and calls it twice more for one case.
    slow = planted_build(Path("slow").absolute(), "rows == 11 and (real(), real())")
    call("run --sweep sweep.toml --out run.json")
    for shard in (1, 2):
        call(f"run --sweep sweep.toml --shard {shard}/2 --out shard-{shard}.json")
    here = Path.cwd()
    run_pytest(
        checkout,
        *("--benchmark-only", f"--sweep={here / 'sweep.toml'}"),
        *(f"--out={here / 'pytest-run.json'}", f"--benchmark-json={here / 'pytest-benchmark.json'}"),
    )
    sides = f"--base {sys.executable} --new {slow}"
    call(f"ab {sides} --sweep sweep.toml --out-dir sides {VERDICT_FILES.format('ab')}")
    for path in Path("sides").rglob("*.json"):
        shutil.copy(path, f"ab-{json.loads(path.read_bytes())['bagbench']['side']}.json")
    Path("history").mkdir()
    call(f"{EXPLAIN} {sides}")
    builds = {"2.4.0": sys.executable, "2.5.0": slow}
    with (
        mock.patch("bagbench.engine.builds.resolve_build", lambda typed, _: builds[typed]),
        mock.patch("bagbench.cli.bisect.Path.unlink"),
    ):
        call(BISECT)
    for path in Path("search").glob("*/*"):
        if path.name != ".search.json":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in Path().glob(".*.tmp"):
        path.unlink()
    for folder in ("slow", "sides", "results"):
        shutil.rmtree(folder, ignore_errors=True)


def make_neutral(checkout):
    """Take this machine's paths and name out of the files."""
    swaps = {
        str(Path.cwd()): "/example",
        str(checkout): "/example/bagbench",
        sys.prefix: "/example/venv",
        f'"{platform.node()}"': '"host"',
    }
    for path in Path().rglob("*"):
        if path.suffix in (".json", ".csv", ".xml"):
            text = path.read_bytes().decode()
            for old, new in swaps.items():
                text = text.replace(old, new)
            path.write_bytes(text.encode())


def write_json(path, value):
    text = json.dumps(value, indent=0).encode() + b"\n"
    Path(path).write_bytes(gzip.compress(text, mtime=0) if path.endswith(".gz") else text)


def record(checkout, folder):
    digests = input_digests(folder / "digests.toml")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())
        os.chdir(scratch)
        for name in ("sweep.toml", "accepted.toml"):
            shutil.copy(folder / name, name)
        random = np.random.RandomState(0)
        lengths = torch.from_numpy(random.randint(0, 4, (3, 8)))
        offsets = torch.nn.functional.pad(lengths.flatten().cumsum(0), (1, 0))
        torch.save((torch.from_numpy(random.randint(0, 20, int(offsets[-1]))), offsets, lengths), "trace.pt")
        _record_measurements(checkout)
        make_neutral(checkout)
        for line in DERIVED:
            call(line)
        shutil.rmtree("history")
        runs = ["run", "pytest-run", "pytest-benchmark", "shard-1", "shard-2", "merged", "ab-base", "ab-new"]
        write_json("loaded.json.gz", {name: table_of(bagbench.load_results(f"{name}.json")) for name in runs})
        shutil.copytree(checkout / "configs", "configs")
        sweeps = sorted(Path("configs").glob("*.toml"))
        write_json("case-ids.json.gz", {sweep.stem: listed_ids(sweep) for sweep in sweeps})
        write_json("node-ids.json.gz", {name: node_ids(checkout, name) for name in ("default", "dlrm")})
        write_json("digests.json", digests)
        write_json("flags.json", command_surface() | {"pytest": plugin_surface()})
        write_json("python.json", python_surface())
        make_neutral(checkout)
        shutil.copytree(".", folder, dirs_exist_ok=True)


if __name__ == "__main__":
    record(*(Path(word).resolve() for word in sys.argv[1:]))
