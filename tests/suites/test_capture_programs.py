"""Programs are captured as they are really started: as modules, on one rank of several, and with views as tables."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest
import torch
from support import forking
from support.helpers import DATA, has_ended, wait_for
from torch import nn
from torch.nn.functional import embedding

import bagbench
from bagbench.engine.worker.building import build
from bagbench.suites.embeddings.capture import api
from bagbench.sweeps.files import load_sweep

pytestmark = pytest.mark.usefixtures("cli")

PROGRAMS = DATA / "failing" / "capture"
CAPTURE = [sys.executable, "-m", "bagbench", "capture", "--out", "m.toml"]
only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can tie a process to its parent.")


def test_a_module_is_captured_with_its_own_arguments(cli, capfd):
    shutil.copytree(PROGRAMS / "shop", "shop")
    result = cli("capture", "--out", "m.toml", "-m", "shop.train", "--steps", 3)
    assert result.exit_code == 0
    assert "trained" in capfd.readouterr().out
    assert "# Sequential.0: 3 calls" in Path("m.toml").read_text()


@pytest.mark.parametrize("name", ["shop", "shop.train"])
def test_a_module_or_package_sees_what_it_sees_under_python(cli, capfd, name):
    Path("shop").mkdir()
    Path("shop/__init__.py").write_text("import sys; print(sys.argv)")
    for file in ("shop/__main__.py", "shop/train.py"):
        Path(file).write_text("import sys; print(__name__, __spec__.name, sys.argv, sys.path, 'numpy' in sys.modules)")
    arguments = ["-m", name, "--out", "x", "-m", "--", "-h"]
    expected = subprocess.check_output([sys.executable, *arguments], text=True)
    cli("capture", "--out", "m.toml", *arguments)
    assert capfd.readouterr().out == expected


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--out m.toml -m shop.absent", 2, "There is no module shop.absent."),
        ("--out m.toml -m absent.train", 2, "There is no module absent.train."),
        ("--out m.toml -m shop", 2, "There is no module shop.__main__."),
        ("--out m.toml -m broken.train", 1, "No module named 'absent_library'"),
        ("--out m.toml -m shop/train.py", 2, "leave out -m"),
        ("--out m.toml shop.train", 2, "put -m before"),
        ("--out shop/train.py -m shop.train", 2, "also an input"),
    ],
)
def test_a_wrong_module_is_named(cli, capfd, words, status, message):
    shutil.copytree(PROGRAMS / "shop", "shop")
    Path("broken").mkdir()
    Path("broken/__init__.py").write_text("import absent_library")
    result = cli("capture", *words.split())
    assert result.exit_code == status
    assert message in result.stderr + capfd.readouterr().err


@pytest.mark.skipif(not torch.distributed.is_available(), reason="This torch has no distributed.")
def test_both_ranks_finish_when_one_captures_some_steps():
    def start_rank(rank):
        command = [sys.executable, PROGRAMS / "ddp.py", str(rank), Path("store").absolute(), "5"]
        return forking.Popen(command, stdout=subprocess.PIPE, text=True)

    for rank, process in enumerate([start_rank(0), start_rank(1)]):
        assert process.communicate()[0] == f"rank {rank} left the loop at step 11\n"
        assert process.returncode == 0
    assert "from 5 calls" in Path("ddp.toml").read_text()
    assert load_sweep("ddp.toml").cases[-1]["phase"] == "step"


def test_among_ranks_the_sweep_is_written_at_once_and_the_block_outlives_the_group(capsys):
    table = nn.Embedding(10, 4)
    optimizer = torch.optim.SGD(table.parameters(), 0.1)
    is_block_finished = False
    with bagbench.capture("m.toml", steps=3):
        with mock.patch("bagbench.suites.embeddings.capture.watcher._has_other_ranks", return_value=True):
            for _ in range(5):
                table(torch.arange(4)).sum().backward()
                optimizer.step()
        assert "from 3 calls" in Path("m.toml").read_text()
        table(torch.arange(4))
        is_block_finished = True
    assert is_block_finished
    assert capsys.readouterr().err.count("Captured 3 calls") == 1


class Adapter(nn.Module):
    def __init__(self, shape, view):
        super().__init__()
        self.lora_a = nn.Parameter(torch.randn(shape))
        self.view = view

    def forward(self, ids):
        return embedding(ids, self.view(self.lora_a))


@pytest.mark.parametrize(
    ("shape", "view"),
    [
        pytest.param((8, 50), lambda parameter: parameter.T, id="transposed"),
        pytest.param((90, 8), lambda parameter: parameter[40:], id="some rows"),
        pytest.param((50, 16), lambda parameter: parameter[:, :8], id="some columns"),
        pytest.param((3, 50, 8), lambda parameter: parameter[1], id="one of a stack"),
        pytest.param((500,), lambda parameter: parameter[100:].view(50, 8), id="part of a flat parameter"),
        pytest.param((8, 50), lambda parameter: parameter.T.contiguous(), id="copied"),
        pytest.param((90, 8), lambda parameter: parameter.double()[:50], id="view of a cast"),
    ],
)
def test_a_view_of_a_parameter_has_its_name_and_a_step(shape, view):
    model = nn.Sequential(Adapter(shape, view))
    optimizer = torch.optim.Adagrad(model.parameters())
    with bagbench.capture("m.toml"):
        model(torch.arange(20)).square().sum().backward()
        optimizer.step()
    assert "# Sequential.0.lora_a: 1 call" in Path("m.toml").read_text()
    step = load_sweep("m.toml").cases[-1]
    assert [step[axis] for axis in ("phase", "optimizer", "rows", "dim")] == ["step", "adagrad", 50, 8]
    build(step).check()


def test_a_frozen_view_has_its_name_and_a_computed_table_has_no_step():
    frozen = Adapter((8, 50), lambda parameter: parameter.T).requires_grad_(False)
    computed = Adapter((60, 2), lambda parameter: parameter @ torch.ones(2, 8))
    optimizer = torch.optim.SGD(computed.parameters(), 0.1)
    with bagbench.capture("m.toml"):
        (frozen(torch.arange(20)) + computed(torch.arange(20))).sum().backward()
        optimizer.step()
    assert "# Adapter.lora_a: 1 call" in Path("m.toml").read_text()
    assert {case["rows"]: case["phase"] for case in load_sweep("m.toml").cases} == {50: "forward", 60: "backward"}


@only_on_linux
def test_a_killed_capture_takes_the_script_and_its_children_with_it(tmp_path):
    Path("train.py").write_text(
        "import os, subprocess\n"
        "child = subprocess.Popen(['sleep', '90'], start_new_session=True)\n"
        "print(os.getpid(), child.pid, flush=True)\n"
        "child.wait()\n"
    )
    variables = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([*CAPTURE, "train.py"], stdout=subprocess.PIPE, env=variables) as command:
        script, child = (psutil.Process(int(pid)) for pid in command.stdout.readline().split())
        command.kill()
    try:
        wait_for(lambda: has_ended(script) and has_ended(child))
    finally:
        with suppress(psutil.NoSuchProcess):
            child.kill()


@only_on_linux
def test_a_script_reads_its_terminal_and_gets_ctrl_c():
    Path("train.py").write_text(
        "import pathlib, time\n"
        "try:\n"
        "    pathlib.Path(input()).touch()\n"
        "    time.sleep(60)\n"
        "except KeyboardInterrupt:\n"
        "    raise SystemExit(7)\n"
    )
    keyboard, terminal = os.openpty()
    with subprocess.Popen(["setsid", "--ctty", *CAPTURE, "train.py"], stdin=terminal) as command:
        os.write(keyboard, b"typed\n")
        wait_for(Path("typed").exists)
        os.write(keyboard, b"\x03")
        assert command.wait() == 7
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("platform", "return_code", "sent"), [("win32", 0xC000013A, []), ("linux", -2, [signal.SIGINT])]
)
def test_a_script_that_is_slow_to_end_gets_sigint_only_where_that_exists(monkeypatch, platform, return_code, sent):
    script = mock.Mock()
    script.wait.side_effect = [KeyboardInterrupt, subprocess.TimeoutExpired("train.py", 2), return_code]
    monkeypatch.setattr(api, "sys", mock.Mock(platform=platform, stderr=sys.stderr))
    monkeypatch.setattr(api.subprocess, "Popen", lambda words: script)
    assert api.capture_script(Path("train.py"), [], Path("m.toml"), None, False) == 130
    assert [call.args[0] for call in script.send_signal.call_args_list] == sent
