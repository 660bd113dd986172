"""Tells a feature that a build lacks, or a GPU that is full or taken, from a fault."""

import re

from bagbench.model.samples import GPU_IS_FULL, GPU_IS_TAKEN

# The words in which torch says that it lacks a feature. A bare "unsupported" also describes faults.
_LACKING = re.compile(
    r"not (yet |currently )?(implemented|supported)|only supported|does(n't| not) (yet |currently )?support"
    r"|unsupported (\w+ )?(d?type|scalartype|device|layout)|does not have a deterministic implementation"
    r"|`fused=True` requires",
    re.IGNORECASE,
)
# The words that mark a fault of the build, the driver or the system, whatever else the text says.
_BROKEN = re.compile(
    r"internal assert|assertion|please report a bug|\b(cuda|hip|cudnn|cublas|cusparse|nccl|nvrtc)( \w+)? error"
    r"|_STATUS_|toolchain|operation not supported",
    re.IGNORECASE,
)
_COMPILER = ("torch._dynamo", "torch._inductor", "triton")
# Older releases of Inductor, such as 2.4's, refuse `embedding(sparse=True)` with a bare `assert not sparse`.
_NO_SPARSE_LOWERING = re.compile(r"AssertionError: \s+target: aten\.embedding\.default\n.*args\[4\]: True", re.DOTALL)
# torch's allocator, the runtime, cuBLAS and Triton each have their own words for a full GPU.
_GPU_IS_FULL = re.compile(r"\b(CUDA|HIP)\b.{0,12}out of memory|_STATUS_ALLOC_FAILED|^Allocation on device")
_GPU_IS_TAKEN = re.compile(r"busy or unavailable")


def why_gpu_is_lacking(error: BaseException) -> str | None:
    """Return the reason to skip a case whose error says nothing about its code."""
    headline = str(error).strip().partition("\n")[0]
    if _GPU_IS_FULL.search(headline):
        return GPU_IS_FULL
    if _GPU_IS_TAKEN.search(headline):
        return GPU_IS_TAKEN
    return None


def is_unsupported(error: Exception) -> bool:
    """Tell whether the build says that it lacks a feature. Any other error is a failure, that of a compiler too."""
    kind = type(error)
    text = str(error).strip()
    if kind.__module__.startswith(_COMPILER):
        cannot_trace = kind.__name__ == "Unsupported" and not _BROKEN.search(text)
        return cannot_trace or _NO_SPARSE_LOWERING.search(text) is not None
    # Later lines may hold a stack trace or a list of kernels, which can say anything.
    headline = text.partition("\n")[0]
    if _BROKEN.search(headline):
        return False
    # torch's subclasses, such as AcceleratorError, each stand for a fault.
    return isinstance(error, NotImplementedError) or (kind is RuntimeError and _LACKING.search(headline) is not None)
