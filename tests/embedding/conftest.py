import shutil
from pathlib import Path

import pytest
from building import LIBRARY, PROJECT, TREE, run


def pytest_collection_finish() -> None:
    if not LIBRARY.exists():
        raise pytest.UsageError(f"{LIBRARY} is missing: ./dev test builds it")


@pytest.fixture(scope="session")
def examples(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy outside the checkout."""
    return shutil.copytree(PROJECT / "examples", tmp_path_factory.mktemp("outside") / "examples")


@pytest.fixture(scope="session")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The library, installed and then moved."""
    installed = tmp_path_factory.mktemp("prefix") / "installed"
    run("cmake", "--install", TREE, "--prefix", installed)
    return installed.rename(installed.with_name("moved here"))
