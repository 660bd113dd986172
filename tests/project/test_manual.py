"""The manual's examples. Quick commands run as written; the others must parse, and select some cases."""

import re
import shlex
from pathlib import Path

import pytest
from support.helpers import ROOT

from bagbench.cli import main
from bagbench.formats.accepted import read_accepted
from bagbench.judge.thresholds import Thresholds, parse_options
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.selection import select

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = re.compile(r"bagbench (list|trace) .*(smoke|tests/data)|bagbench (compare|report|export) results/example")


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text(encoding="utf-8"))]


COMMANDS = [
    line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines() if line.startswith("bagbench ")
]


@pytest.fixture(autouse=True)
def examples_at_hand(cli, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "train.py").touch()
    for folder in ("results/example", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)


@pytest.mark.parametrize("line", COMMANDS)
def test_commands(cli, line):
    _, name, *words = shlex.split(line, comments=True)
    if QUICK.match(line):
        result = cli(name, *(path for word in words for path in (sorted(Path().glob(word)) if "*" in word else [word])))
        assert result.exit_code == (1 if result.stdout.startswith("Regression") and name == "compare" else 0)
    else:
        given = main.commands[name].make_context(name, words).params
        if name != "hunt":  # A hunt has one threshold, which is not of this form.
            Thresholds(parse_options(given.get("threshold", ())))
        if (ROOT / "configs" / f"{given.get('sweep')}.toml").exists() and "$" not in line:
            assert select(load_sweep(given["sweep"]), given["keyword"], given["device"], where=given["where"]).cases


def test_the_examples_are_found():
    assert len(COMMANDS) > 15
    assert sum(bool(QUICK.match(line)) for line in COMMANDS) > 3
    assert len(blocks("toml")) > 2
    assert blocks("python")


@pytest.mark.parametrize("text", [block for block in blocks("toml") if "trace" not in block and ".py:" not in block])
def test_toml(text, write_sweep):
    path = write_sweep(text)
    assert read_accepted(Path(path)) if "[[accept]]" in text else load_sweep(path).cases


@pytest.mark.parametrize("code", [block for block in blocks("python") if "print(" in block])
def test_python(code, capsys):
    exec(code, {})
    assert "embedding" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
