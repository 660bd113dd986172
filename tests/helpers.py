import textwrap
from pathlib import Path

DATA = Path(__file__).parent / "data"


def planted(folder, body):
    """Variables under which workers run `body` in place of embedding_bag, with `rows` and `real()` at hand."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        "if any(word.endswith('boot.py') for word in sys.orig_argv):\n"
        "    import ctypes, os, time, torch\n"
        "    print('noise on stdout', end='')\n"
        "    original = torch.nn.functional.embedding_bag\n"
        "    def embedding_bag(ids, table, *args, **options):\n"
        "        rows, real = len(table), lambda: original(ids, table, *args, **options)\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
        "        return real()\n"
        "    torch.nn.functional.embedding_bag = embedding_bag\n"
    )
    return {"PYTHONPATH": str(folder)}


def small_bags(rows, extra=""):
    return f'[[sweep]]\nop = "embedding_bag"\nrows = {rows}\nbags = 4\nbag_size = 4\n{extra}\n'
