"""The runs behind the pages that the browser tests open, and the steps that several tests take on them."""

import shlex
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlparse

from playwright.sync_api import expect

from bagbench.formats.writer import write_run
from bagbench.model.case import Case
from bagbench.model.environment import CopyBandwidth, Gpu
from bagbench.model.samples import Outcome
from bagbench.sweeps.files import load_sweep
from support import referenced
from support.helpers import ROOT, change_environment, simulated_night, with_multiples

EXAMPLE = ROOT / "results" / "example"
DEFAULT = load_sweep("default")
DEFAULT_ON_CPU = [case for case in DEFAULT.cases if not case.on_cuda]
NO_GPU = "there is no CUDA device"
PHONE = {"width": 390, "height": 800}
TURNED_PHONE = {"width": 844, "height": 390}
LAPTOP = {"width": 1280, "height": 800}

NIGHTLY_CASES = [
    Case({"op": "embedding_bag", "phase": phase, "rows": rows, "sparse": sparse})
    for phase in ("forward", "backward")
    for rows in (1000, 10_000, 100_000)
    for sparse in (False, True)
]
REGRESSED = NIGHTLY_CASES[9]
STEP_BUILD = "2.15.0.dev20260110+cpu"
LAST_BUILD = "2.15.0.dev20260112+cpu"


def cost(case):
    """Time is proportional to dim, and a sparse gradient halves it outside `forward`."""
    by_sparse = 0.5 if case.get("sparse") and case["phase"] != "forward" else 1
    return by_sparse * (case.get("rows", 1000) / 1000) ** 0.3 * case.get("dim", 64) / 64


def multiple(case):
    """The cases of `default` on the CPU are at 1.05, 1.15, 1.25 and so on times their limits."""
    return 1.05 + DEFAULT_ON_CPU.index(case) / 10


def as_measured_on(device, run):
    """Give a simulated run all that a real one has on that device."""
    run.source = "default"
    for outcome in run.outcomes.values():
        outcome.exact = {"peak_memory": 2e6}
        outcome.bytes = 10**6
        if device == "cuda":
            for replicate in outcome.replicates:
                wall = [sample + 2e-5 for sample in replicate.samples]
                replicate.metrics["wall"] = wall
                replicate.cuda = {"wall": wall[0], "launch_gaps": 0.0, "no_device_work": False, "sm_mhz": 1980}
    gpus = (Gpu("Some GPU"),) if device == "cuda" else ()
    return change_environment(run, gpus=gpus, copy_bandwidth=(CopyBandwidth(device, 1, 20.0, 2**25),))


def steady_night(cases, night, slowdown=cost, **options):
    """A pairing keeps the simulated machine's speed out of the times."""
    return replace(simulated_night(cases, night, slowdown, pairing="steady", **options), pairing=None)


def write_default_run(folder):
    """One run of `default` with --limit, on a machine without a GPU."""
    run = with_multiples(as_measured_on("cpu", steady_night(DEFAULT_ON_CPU, 0)), multiple)
    run.outcomes |= {case.id: Outcome(case, "skipped", NO_GPU) for case in DEFAULT.cases if case.on_cuda}
    write_run(run, folder / "run.json")


def write_two_machines(folder):
    """Slow Lake is slow on its first three nights and its last, with a step on the tenth. Fine Lake stops earlier."""
    for number in range(12):

        def slowdown(case, number=number):
            return cost(case) * (1.25 if case == REGRESSED and number >= 9 else 1)

        run = referenced.night(
            number, slowdown=slowdown, machine=1.3 if number in (0, 1, 2, 11) else 1, cases=NIGHTLY_CASES
        )
        write_run(change_environment(as_measured_on("cpu", run), cpu="Slow Lake"), folder / f"slow-{number}.json")
    for number in range(6):
        run = steady_night(NIGHTLY_CASES[:6], number)
        write_run(change_environment(run, cpu="Fine Lake"), folder / f"fine-{number}.json")


def write_gpu_nights(folder):
    """On the last of four nights, one CUDA case fails, one is unsupported and one is skipped."""
    cases = [case.with_values(device="cuda") for case in NIGHTLY_CASES]
    for night in range(4):
        run = as_measured_on("cuda", steady_night(cases, night))
        if night == 3:
            run.outcomes[cases[0].id] = Outcome(cases[0], "failed", "the result is wrong")
            run.outcomes[cases[1].id] = Outcome(cases[1], "unsupported", "this build lacks the kernel")
            run.outcomes[cases[2].id] = Outcome(cases[2], "skipped", "its table does not fit")
        write_run(run, folder / f"{night}.json")


def listed(page, table="cases"):
    return page.locator(f"#{table} tbody td:first-child").all_text_contents()


def column(page, table, label):
    return page.locator(f'#{table} td[data-label="{label}"]').all_text_contents()


def legend(page, chart):
    return page.locator(f"#{chart}-legend .name").all_text_contents()


def wait_for_filter(page, text):
    page.wait_for_function("text => new URLSearchParams(location.hash.slice(1)).get('filter') === text", arg=text)


def search(page, text):
    page.fill("#filter", text)
    wait_for_filter(page, text)


def copied(page, number=0):
    page.locator("#case-commands button").nth(number).click()
    expect(page.locator("#case-commands [role=status]").nth(number)).to_have_text("Copied.")
    return shlex.split(page.evaluate("navigator.clipboard.readText()"))


def read_seconds(text):
    figure, unit = text.split()
    return float(figure) * {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}[unit]


def resize(page, window):
    if page.viewport_size != window:
        page.set_viewport_size(window)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def top_of(page, selector):
    return page.locator(selector).first.bounding_box()["y"]


def folder_of(page):
    return Path(unquote(urlparse(page.url).path)).parent
