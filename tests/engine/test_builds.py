"""Environments for version numbers, from a package index in a folder."""

import shutil
import subprocess
import zipfile

import pytest

from bagbench import InputError
from bagbench.engine import builds


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name, version in (("torch", "0.1.0"), ("numpy", "0.1.0")):
        (tmp_path / "index" / name).mkdir(parents=True)
        wheel_name = f"{name}-{version}-py3-none-any.whl"
        (tmp_path / "index" / name / "index.html").write_text(f'<a href="{wheel_name}">{wheel_name}</a>')
        with zipfile.ZipFile(tmp_path / "index" / name / wheel_name, "w") as wheel:
            info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{name}.py", f"__version__ = '{version}'")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    monkeypatch.setenv("BAGBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL", "PIP_CONSTRAINT"):
        monkeypatch.delenv(name, raising=False)
    return (tmp_path / "index").as_uri()


def cached():
    return [path.name for path in builds.cache_folder().iterdir() if path.is_dir()]


def test_a_version_is_built_once_and_a_failed_install_says_why_and_caches_nothing(index, monkeypatch):
    (builds.cache_folder() / ".building-left-by-a-kill").mkdir(parents=True)
    python = builds.resolve_build("0.1.0", index)
    assert subprocess.check_output([python, "-c", "import torch; print(torch.__version__)"], text=True) == "0.1.0\n"
    (environment,) = cached()
    with monkeypatch.context() as patch:
        patch.setattr(builds, "_install", None)
        assert builds.resolve_build("v0.1.0", index) == python

    real_step = builds._step

    def copying_the_environment(command, what):
        """Making another environment and preparing its pip would take several seconds."""
        if what == "Creating an environment":
            shutil.copytree(builds.cache_folder() / environment, command[-1], symlinks=True, dirs_exist_ok=True)
        elif what != "Preparing pip":
            real_step(command, what)

    monkeypatch.setattr(builds, "_step", copying_the_environment)
    with pytest.raises(InputError, match=r"(?s)Installing torch 0\.2\.0 failed.*No matching distribution.*--index-url"):
        builds.resolve_build("0.2.0", index)
    assert cached() == [environment]


def test_an_interrupted_install_caches_nothing(index, monkeypatch):
    def interrupted(version, index_url, folder):
        (folder / "bin").mkdir(parents=True)
        (folder / "bin" / "python").touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(builds, "_install", interrupted)
    with pytest.raises(KeyboardInterrupt):
        builds.resolve_build("0.1.0", index)
    assert cached() == []
