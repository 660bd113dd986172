"""Text as people type and save it: encodings, ambiguous numbers, and the limits of size and nesting."""

import json
import math
import os
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.helpers import DATA, ROOT, small_bags

from bagbench import InputError, limits
from bagbench.files import read_text
from bagbench.formats.accepted import read_accepted
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.keywords import keyword_matcher
from bagbench.sweeps.toml import TomlFile
from bagbench.units import read_share

FAILING = DATA / "failing"


def read_back(content, read=read_text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "typed").write_bytes(content)
        return read(Path(folder, "typed"))


@given(st.text("ab =#\néµ€±×ß—“™½Ã©я日😀", max_size=12), st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]))
@example("™", "utf-8")
@example("", "utf-16-le")
@example("# coding: cp1252\né", "utf-8")
def test_unicode_of_any_length_reads_as_written(text, encoding):
    assert read_back(f"\ufeff{text}".encode(encoding)) == text
    assert read_back(text.encode()) == text


@pytest.mark.parametrize("text", ["é", "µs", "a€", 'reason = "größer, 5 µs – “known”"\n' * 50])  # noqa: RUF001
def test_windows_1252_is_read_with_a_warning_and_unicode_without(text, capsys):
    assert (read_back(text.encode()), read_back(text.encode("utf-16")), capsys.readouterr().err) == (text, text, "")
    assert read_back(text.encode("cp1252")) == text
    assert "read as Windows-1252" in capsys.readouterr().err


def test_another_code_page_is_not_garbled_silently(capsys):
    assert len(read_accepted(FAILING / "cp1251-accepted.toml")) == 1
    assert "cp1251-accepted.toml is not Unicode, and was read as Windows-1252" in capsys.readouterr().err


@pytest.mark.parametrize("content", [b"PK\x03\x04\x00\x00", b"\x81\x8d", "rows".encode("utf-16-le")])
def test_what_is_no_text_is_refused(content):
    with pytest.raises(InputError, match="not a text file"):
        read_back(content)


def test_a_reason_of_several_lines_is_kept_as_written():
    (entry,) = read_accepted(FAILING / "multiline-accepted.toml")
    assert entry.reason == "Only with sparse=True, see TRUE_GRAD and False sharing."


@given(
    st.lists(st.sampled_from(["True", " FALSE ", "\n", "#", "[" * 20, ".a" * 9, "'x", '"x', "''x", '""x'])),
    st.sampled_from(['"""', "'''", None]),
)
def test_nothing_in_a_string_is_changed_or_counted(pieces, quotes):
    text = "".join(["x", *pieces])
    spelled = f"{quotes}{text}{quotes}" if quotes else json.dumps(text)
    file = read_back(f"before = TRUE # it's\ntext = {spelled}\nafter = False".encode(), TomlFile)
    assert file.content == {"before": True, "text": text, "after": False}


@given(st.lists(st.sampled_from([*"[]{}=,.\n\"'#\\ ", "a", "1", "1.000", "True", '"""', "[[sweep]]\n", "op"])))
def test_any_text_is_refused_as_a_sweep_in_one_line(pieces):
    with pytest.raises(InputError, match=r"\A[^\n]*typed[^\n]*\Z"):
        read_back("".join(pieces).encode(), lambda path: load_sweep(str(path)))


def test_a_dot_between_thousands_is_named(cli):
    result = cli("list", "--sweep", FAILING / "thousands-dot.toml")
    assert result.exit_code == 2
    assert "thousands-dot.toml:3: [[sweep]] 1, rows: 100.000 is ambiguous" in result.stderr


@pytest.mark.parametrize(
    ("rows", "fix"),
    [("[10, 1.500]", "1_500"), ("1.000.000", "1_000_000"), ("1,000", "1_000"), ("[2,500,000]", "2_500_000")],
)
def test_other_separators_of_thousands_are_named(write_sweep, rows, fix):
    with pytest.raises(InputError, match=f"ambiguous.*write {fix}"):
        load_sweep(write_sweep(small_bags(rows)))


def test_plain_numbers_still_read(write_sweep):
    cases = load_sweep(write_sweep(small_bags("[1e6, 64.0, 1.000e3,100,200]", "empty_bags = 0.250"))).cases
    assert [(case["rows"], case["empty_bags"]) for case in cases] == [(n, 0.25) for n in (10**6, 64, 1000, 100, 200)]
    shares = {"2,5%": 0.025, "2.125%": 0.02125, "0,125%": 0.00125, "1000%": 10, "0,05": 0.05}
    assert {text: read_share(text) for text in shares} == pytest.approx(shares)


@pytest.mark.parametrize("share", ["1,000%", "1.000 %"])
def test_a_percentage_that_may_be_a_thousand_times_as_large_is_named(write_sweep, share):
    path = write_sweep(f'[[accept]]\ncases = "max"\nreason = "known"\nup_to = "{share}"\n')
    with pytest.raises(InputError, match=r":4: .*ambiguous.*Write 1% or 1000%"):
        read_accepted(Path(path))


PAST_A_LIMIT = {
    "dotted key": ".".join("a" * 20_000) + " = 1",
    "dotted key in quotes": " . ".join(['"a"'] * 20_000) + " = 1",
    "dotted header": "[" + ".".join("a" * 20_000) + "]",
    "tables": f'[[sweep]]\nop = "dlrm"\nrows = [{list(range(1, 20_001))}]',
    "tables, crossed": f'[[sweep]]\nop = "dlrm"\nrows = [{list(range(1, 5001))}]\nseed = {list(range(5000))}',
    "lists": small_bags("[" * 1000 + "]" * 1000),
    "inline tables": "a = " + "{a = " * 1000 + "1" + "}" * 1000,
    "size": small_bags(10) + "#" * limits.MOST_TOML_BYTES,
}


@pytest.mark.parametrize("kind", [*PAST_A_LIMIT, "endless"])
def test_past_a_limit_the_refusal_is_one_line_and_needs_little_memory(cli, write_sweep, kind):
    path = write_sweep(PAST_A_LIMIT[kind]) if kind in PAST_A_LIMIT else "/dev/zero"
    tracemalloc.start()
    try:
        result = cli("list", "--sweep", path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, path in line, "limit" in line, len(line) < 400) == (2, True, True, True), line
    assert peak < 50e6


def test_inputs_at_the_limits_are_taken(write_sweep):
    (case,) = load_sweep(write_sweep(f'sweep = [{{op = "dlrm", rows = [{list(range(1, 10_001))}]}}]')).cases
    assert case["tables"] == limits.MOST_TABLES
    ids = " or ".join(f"rows:{rows}-" for rows in range(limits.MOST_KEYWORD_OPERATORS + 1))
    matches = keyword_matcher("(" * limits.DEEPEST_KEYWORD + ids + ")" * limits.DEEPEST_KEYWORD)
    assert (matches("embedding-rows:800-cpu"), matches("embedding-rows:801-cpu")) == (True, False)


def test_a_pipe_is_read_to_its_end_or_to_the_limit():
    for most, expected in ((6, "a\nb\n"), (5, None)):
        reader, writer = os.pipe()
        os.write(writer, b"a\r\nb\r\n")
        os.close(writer)
        try:
            assert read_text(Path(f"/dev/fd/{reader}"), most) == expected
        except InputError as error:
            assert (expected, "larger than 5 B" in str(error)) == (None, True)
        finally:
            os.close(reader)


def test_the_manual_states_every_limit():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    numbers = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert len(numbers) > 10
    assert [name for name, value in numbers.items() if f" {math.floor(value):,} " not in page] == []
