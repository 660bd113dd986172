import gzip
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import DATA

from bagbench import load_results
from bagbench.model.case import Case
from bagbench.suites.embeddings.benchmark import spec_of
from bagbench.suites.embeddings.inputs.lookup import draw_lookup
from bagbench.suites.embeddings.inputs.production import PRESETS
from bagbench.suites.embeddings.traces import reuse
from bagbench.suites.embeddings.traces.reuse import Reuse, measure_reuse
from bagbench.sweeps.files import load_sweep

TRACE = DATA / "traces" / "trace_t24_bs512.pt.gz"
FLAGS = {
    "plain": "--T-range 5,9 --num-train 4 --num-test 3",
    "transfer": "--seed 3 --dim-range 8,16,64 --T-range 4,7 --num-train 3 --num-test 3 --transfer --transfer-ratio 0.5",
}


def original():
    with gzip.open(TRACE) as file:
        return list(torch.load(file, weights_only=True))


def prepare(cli, data, name="plain"):
    return cli("trace", "prepare", "--data", data, "--out-dir", "out/deep", *FLAGS[name].split())


def assert_reproduced(name):
    for expected in (DATA / "traces" / "expected" / name).iterdir():
        assert Path("out/deep", expected.name).read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", FLAGS)
def test_prepare_writes_autoshards_files(cli, name, mmap):
    assert prepare(cli, TRACE, name).exit_code == 0
    assert_reproduced(name)
    saved = torch.load("out/deep/data.pt", weights_only=True, mmap=mmap)
    (indices, _, lengths) = original()
    assert torch.equal(torch.cat(saved["lS_indices"]), indices)
    assert torch.equal(torch.stack(saved["lS_offsets"]), torch.nn.functional.pad(lengths.cumsum(1), (1, 0)))


@pytest.mark.parametrize("form", ["legacy", "legacy.gz", "int32", "from a GPU", "views", "no checksums"])
def test_every_way_to_save_a_trace_reads_the_same(cli, monkeypatch, form):
    indices, offsets, lengths = (tensor.int() if form == "int32" else tensor for tensor in original())
    if form == "views":
        indices, lengths = torch.cat([offsets, indices])[len(offsets) :], lengths.t().contiguous().t()
    if form == "from a GPU":
        monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    if form == "no checksums":
        monkeypatch.setattr(torch.serialization, "get_crc32_options", lambda: False, raising=False)
    torch.save((indices, offsets, lengths), "t.pt", _use_new_zipfile_serialization="legacy" not in form)
    if form.endswith(".gz"):
        Path("t.pt").write_bytes(gzip.compress(Path("t.pt").read_bytes(), 1))
    assert prepare(cli, "t.pt").exit_code == 0
    assert_reproduced("plain")


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("pwned",)


def save_changed(part, position, value):
    trace = original()
    trace[part].view(-1)[position] = value
    torch.save(tuple(trace), "bad.pt")


def save_with_a_flipped_bit():
    torch.save(tuple(original()), "bad.pt")
    Path("bad.pt").write_bytes(Path("bad.pt").read_bytes().replace(b"cpu", b"cpt", 1))


def save_cut(**options):
    torch.save(tuple(original()), "bad.pt", **options)
    os.truncate("bad.pt", 500_000)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: save_changed(0, -1, -5), "negative id, -5"),
        (lambda: save_changed(2, 9000, 77), "disagree with its lengths"),
        (lambda: save_changed(1, -1, 3), "offsets run from"),
        (save_cut, "truncated"),
        (lambda: save_cut(_use_new_zipfile_serialization=False), "truncated"),
        (lambda: Path("bad.pt").write_bytes(TRACE.read_bytes()[:20_000]), "truncated"),
        (
            lambda: Path("bad.pt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0"),
            "Git LFS pointer",
        ),
        (lambda: Path("bad.pt").touch(), "empty"),
        (lambda: torch.save(RunsCode(), "bad.pt"), "mkdir, which was not loaded"),
        (lambda: torch.save(torch.ones(3), "bad.pt"), "only int32 or int64"),
        (lambda: torch.save({"a": 1}, "bad.pt"), "does not hold the tensors"),
        (lambda: torch.save({key: [torch.arange(0)] for key in ("indices", "offsets")}, "bad.pt"), "does not hold"),
        (save_with_a_flipped_bit, "checksum"),
    ],
)
def test_a_bad_trace_is_named_and_leaves_nothing(cli, make, cause):
    make()
    result = prepare(cli, "bad.pt")
    assert (result.exit_code, "bad.pt" in result.stderr, cause in result.stderr) == (2, True, True), result.stderr
    assert [path.name for path in Path().iterdir()] == ["bad.pt"]


def test_a_task_larger_than_the_pool_leaves_earlier_output_alone(cli):
    prepare(cli, TRACE)
    result = cli("trace", "prepare", "--data", TRACE, "--out-dir", "out/deep", "--T-range", "80,81")
    assert (result.exit_code, "larger than the pool of 24" in result.stderr) == (2, True)
    assert_reproduced("plain")
    assert len(list(Path("out/deep").iterdir())) == 4


def test_stats_with_huge_sparse_ids(cli):
    torch.save((torch.tensor([2**62, 5, 2**62, 2**62, 7]), torch.tensor([0, 2, 5]), torch.tensor([[2, 3]])), "t.pt")
    result = cli("trace", "stats", "t.pt", "--json", "s.json")
    (table,) = json.loads(Path("s.json").read_text())["tables"]
    assert (table["rows"], table["mean_bag_length"]) == (2**62 + 1, 2.5)
    assert (table["distinct_shares"][:3], table["lookup_shares"][:3]) == ([2 / 3, 0, 1 / 3], [0.4, 0, 0.6])
    assert ("2.500" in result.stdout, "66.7" in result.stdout, "60.0" in result.stdout) == (True, True, True)


@given(
    st.lists(st.sampled_from([1, 2, 3, 4, 5, 64, 65, 32768, 32769, 70_000]), max_size=8),
    st.sampled_from([1, 2**20, 2**40]),
)
def test_reuse_agrees_with_plain_counting(counts, spacing):
    ids = np.random.RandomState(0).permutation(np.repeat(np.arange(len(counts)) * spacing, counts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reuse, "_CHUNK", 67)
        measured = measure_reuse(ids, max(len(counts), 1) * spacing)
    bins = [min((count - 1).bit_length(), 16) for count in counts]
    assert measured.distinct.tolist() == [Counter(bins)[number] for number in range(17)]
    lookups = [0] * 17
    for number, count in zip(bins, counts, strict=True):
        lookups[number] += count
    assert measured.lookups.tolist() == lookups


def sweep_ids(write_sweep, body):
    return [case.id for case in load_sweep(write_sweep(f"[[sweep]]\n{body}")).cases]


def test_a_replay_follows_the_content_not_the_path(cli, write_sweep):
    prepare(cli, TRACE)
    shutil.copy(TRACE, "moved.gz")
    save_changed(0, -1, 1)
    ids = [
        sweep_ids(write_sweep, f'op = "dlrm"\ntrace = "{path}"')
        for path in (TRACE, "moved.gz", "out/deep/data.pt", "bad.pt")
    ]
    assert ids[0] == ids[1] == ids[2] != ids[3]


def test_a_table_chosen_tables_and_a_task_are_replayed(cli, write_sweep):
    prepare(cli, TRACE)
    sweep = write_sweep(f"""
        [[sweep]]
        op = ["embedding", "embedding_bag"]
        trace = "{TRACE}"
        trace_tables = 3
        [[sweep]]
        op = "dlrm"
        trace = "{TRACE}"
        trace_tables = [[0, 2, 3]]
        max_rows = 1000
        sparse = true
        weighted_pooling = "learned"
        phase = ["backward", "step"]
        [[sweep]]
        op = "dlrm"
        task = "out/deep/train.txt:3"
        max_rows = 1000
    """)
    cases = load_sweep(sweep).cases
    (indices, offsets, lengths) = original()
    replayed = draw_lookup(spec_of(cases[1]))
    assert replayed.ids.tolist() == [indices[offsets[3 * 512] : offsets[4 * 512]].tolist()]
    assert replayed.lengths.tolist() == lengths[3].tolist()
    configs = json.loads(Path("out/deep/table_configs.json").read_text())["tables"]
    for axis, key in (("rows", "row"), ("dim", "dim")):
        assert cases[-1][axis] == tuple(configs[number][key] for number in (1, 2, 15, 19, 13, 16))
    result = cli("run", "--sweep", sweep, "--processes", 1, "--out", "run.json")
    assert load_results("run.json")["status"].tolist() == ["measured"] * 5, result.stdout


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('op = "embedding_bag"', "takes one table"),
        ('op = "dlrm"\ntrace_tables = 24', "has no table 24"),
        ('op = "dlrm"\nrows = 5', "does not go with a trace"),
        ('op = "embedding_bag"\ntrace_tables = 0', "no ids"),
        ('op = "dlrm"\nbags = 513', "batch of 512"),
    ],
)
def test_a_bad_replay_names_the_block(cli, write_sweep, body, cause):
    result = cli("list", "--sweep", write_sweep(f'[[sweep]]\ntrace = "{TRACE}"\n{body}'))
    assert (result.exit_code, "sweep.toml:1" in result.stderr, cause in result.stderr) == (2, True, True)


def drawn_reuse(case):
    return [np.array(Reuse.shares(counts)) for counts in measure_reuse(draw_lookup(spec_of(case)).ids[0], case["rows"])]


@pytest.mark.parametrize("name", PRESETS)
def test_ten_million_lookups_have_metas_histograms(name):
    case = Case({"op": "embedding", "rows": 10**7, "dim": 1, "lookups": 10**7, "batches": 1, "distribution": name})
    for drawn, published in zip(drawn_reuse(case), PRESETS[name][:2], strict=True):
        assert np.abs(drawn - np.array(published) / 1000).max() < 0.02


def test_a_table_config_can_be_imitated(write_sweep):
    configs = DATA / "traces" / "expected" / "plain" / "table_configs.json"
    text = f'[[sweep]]\nop = "embedding"\nrows = 1e6\nlookups = 2e5\ndistribution = "reuse:{configs}:3"'
    (case,) = load_sweep(write_sweep(text)).cases
    wanted = [json.loads(configs.read_text())["tables"][3][f"bin_{number}"] for number in range(17)]
    assert np.abs(drawn_reuse(case)[0] - wanted).max() < 0.005
    assert "table_configs" not in case.id


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_an_imitation_fits_any_batch_and_table(rows, lookups):
    ids = draw_lookup(
        Case({"op": "embedding", "rows": rows, "lookups": lookups, "batches": 2, "distribution": "meta2022"})
    ).ids
    assert (ids.shape, ids.min() >= 0, ids.max() < rows) == ((2, lookups), True, True)


def test_a_small_batch_says_what_is_lost(cli, write_sweep):
    result = cli(
        "list", "--sweep", write_sweep('[[sweep]]\nop = "embedding_bag"\nrows = 100\ndistribution = "meta2021"')
    )
    assert ("too small to reach the top bins" in result.stderr, "ids repeat more often" in result.stderr) == (
        True,
        True,
    )
