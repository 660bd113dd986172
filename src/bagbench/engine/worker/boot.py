"""Starts a worker, in an interpreter where bagbench need not be installed."""

import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # The files in this folder must not shadow other modules.

    import importlib.util
    from pathlib import Path

    # Load this one package by its path. Adding its parent to sys.path would leak the parent's torch and numpy.
    spec = importlib.util.spec_from_file_location("bagbench", Path(__file__).parents[2] / "__init__.py")
    assert spec and spec.loader
    sys.modules["bagbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["bagbench"])

    from bagbench.engine.worker.serve import serve

    serve(parent=int(sys.argv[1]), role=sys.argv[2:])
