"""A case calls torch's own function, that function under torch.compile, a rival written by hand, or the user's."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.timed.by_hand import bags_by_hand, embedding_by_hand

Result = TypeVar("Result")


def compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap `function` in torch.compile. The first call compiles, and is never timed."""
    import torch._dynamo.config
    import torch._functorch.config
    import torch._inductor.config

    torch.compiler.reset()
    torch._dynamo.config.error_on_recompile = True  # A recompilation would land in a sample.
    torch._inductor.config.compile_threads = 1  # A pool of processes would outlive the worker.
    if hasattr(torch._functorch.config, "donated_buffer"):
        torch._functorch.config.donated_buffer = False  # Backward runs many times on one graph.

    def forward(*arguments: Any, **options: Any) -> Result:
        return function(*arguments, **options)

    # A graph break would time eager code under the wrong name.
    return torch.compile(forward, fullgraph=True, dynamic=False)


def stand_in(case: Spec) -> Any:
    """Return the function that takes the place of torch's, if there is one."""
    if case["impl"] in ("indexing", "index_select"):
        return partial(bags_by_hand if "bags" in case else embedding_by_hand, case["impl"] == "index_select")
    return case.get("impl_function")


def kernel_for(case: Spec, function: Callable[..., Result]) -> Callable[..., Result]:
    if case["impl"] == "compile":
        return compiled(function)
    return function if (other := stand_in(case)) is None else other


def rare_options(case: Spec) -> dict[str, Any]:
    """Rare options are passed only where they are set, so a user's kernel need not take them."""
    return {name: case[name] for name in ("max_norm", "scale_grad_by_freq") if case[name]}
