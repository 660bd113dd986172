"""Users' files for the tests, and a worker's answers without its process."""

import json
import re
import textwrap

from bagbench.engine.protocol import Prepare, Release
from bagbench.engine.worker import user_code
from bagbench.engine.worker.handlers import Handlers
from bagbench.model.benchmark import Benchmark
from bagbench.model.suite import built_in
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.words import words_of
from support.helpers import ROOT

MANUAL = (ROOT / "docs" / "own-code.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```\w+\n# (\S+\.(?:py|toml))\n(.*?)```", MANUAL, re.DOTALL))


class Inspector:
    def benchmark(self, code):
        return Benchmark.of(code.name, user_code.load(code, True).function.defaults)

    def parameters(self, code):
        return user_code.load(code, False).parameters


def kernel(body):
    """A file whose function `mine` has this body from line 3, with torch's own function at hand as `real`."""
    head = "import torch; real = torch.nn.functional.embedding_bag\ndef mine(ids, table, *rest, **options):\n"
    return head + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n"


def sweep_in(folder, source, **axes):
    """The sweep of these axes, beside a file mine.py with this source."""
    (folder / "mine.py").write_text(textwrap.dedent(source), encoding="utf-8")
    lines = (f"{axis} = {json.dumps(value)}" for axis, value in axes.items())
    (folder / "mine.toml").write_text("\n".join(["[[sweep]]", *lines]), encoding="utf-8")
    return load_sweep(str(folder / "mine.toml"), inspector=Inspector())


def prepared(case):
    worker = Handlers()
    try:
        return worker.answer(Prepare.of(case, [], check=True))
    finally:
        worker.answer(Release())


def holding_all_but(*free):
    axes = built_in()["embedding_bag"].axes
    held = {name: axis.default if axis.plain is None else axis.plain for name, axis in axes.items() if axis.space}
    return words_of({name: value for name, value in held.items() if name not in free and value is not None}) + [
        f"{name}={'auto' if name in ('batches', 'padding_share') else 'none'}"
        for name, value in held.items()
        if name not in free and value is None
    ]
