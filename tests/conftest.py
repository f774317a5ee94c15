import os
import shutil

import pytest
from hypothesis import settings

from harness.environments import warm_environment
from harness.job import Job
from loopback.world import open_world

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(program): skip when that program is not on PATH")


def pytest_runtest_setup(item):
    for program in (name for mark in item.iter_markers("needs") for name in mark.args):
        if not shutil.which(program):
            stop = pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip
            stop(f"{program} is not installed; .ci/run installs it")


@pytest.fixture
def world():
    with open_world() as servers:
        yield servers


@pytest.fixture(scope="session")
def warm_cli():
    with warm_environment() as directory:
        yield directory


@pytest.fixture
def job(world, tmp_path, warm_cli):
    return Job(world, tmp_path, warm_cli)
