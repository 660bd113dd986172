"""Tells how two environments differ in the machine, and in how torch was built."""

import re
from collections.abc import Iterator

from bagbench.model.environment import Environment

_CONFIG_LINES = {
    "compiler": r"- ((?:GCC|clang|MSVC) .*)",
    "C++ standard": r"- C\+\+ Version: (.*)",
    "OpenMP": r"- OpenMP (.*)",
    "MKL": r"Math Kernel Library Version (\S+?)(?:-Product)? ",
    "oneDNN": r"MKL-DNN (v\S+)",
    "cuDNN": r"- CuDNN (\S+)",
}
_RECORDED = {
    "torch": "torch",
    "torch commit": "torch_commit",
    "CPU capability": "cpu_capability",
    "CUDA": "cuda",
    "ROCm": "rocm",
    "GPU hardware": "gpu_models",
    "GPU driver": "driver",
    "CPU quota": "cpu_quota",
    "Python": "python",
    "numpy": "numpy",
    "system": "system",
}
_AFFECTS_CODE = re.compile(r"-(O|m|D|f(?!debug|diagnostics|message))[^/]*")
_SWITCHES = {"1": "ON", "0": "OFF"}  # Builds spell their USE_ options in either way.
_ABSENT = "none"
_OF_THE_GPUS = ("GPU hardware", "GPU driver")  # A run without CUDA cases does not ask for these.


def facts(environment: Environment) -> dict[str, str]:
    config = environment.torch_config or ""
    values = {name: getattr(environment, field) for name, field in _RECORDED.items()}
    for name, pattern in _CONFIG_LINES.items():
        if match := re.search(pattern, config):
            values[name] = match[1]
    values.update(re.findall(r"\b(BLAS_INFO|BUILD_TYPE|USE_(?:OPENMP|MKL|MKLDNN|FBGEMM))=(\w+),", config))
    values["hardware"] = environment.processor
    values.update(environment.variables)
    texts = {name: str(value) for name, value in values.items() if value is not None}
    return {name: _SWITCHES.get(text, text) if name.startswith("USE_") else text for name, text in texts.items()}


def _flags(environment: Environment) -> set[str]:
    listed = re.search(r"CXX_FLAGS=(.*?), [A-Z_]+=", (environment.torch_config or ""))
    return set(filter(_AFFECTS_CODE.fullmatch, listed[1].split())) if listed else set()


def differing_facts(base: Environment, new: Environment) -> Iterator[tuple[str, str, str]]:
    """Yield the name of each fact that differs, and its value on each side."""
    before = facts(base)
    after = facts(new)
    for name in {**before, **after}:
        is_known = name not in _OF_THE_GPUS or (name in before and name in after)
        if is_known and before.get(name) != after.get(name):
            yield name, before.get(name, _ABSENT), after.get(name, _ABSENT)
    only_in_base = " ".join(sorted(_flags(base) - _flags(new)))
    only_in_new = " ".join(sorted(_flags(new) - _flags(base)))
    if only_in_base or only_in_new:
        yield "compiler flags of one side only", only_in_base or _ABSENT, only_in_new or _ABSENT
