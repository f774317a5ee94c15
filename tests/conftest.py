import compileall
import os
import py_compile
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import CalledProcessError

import pytest
from hypothesis import settings

from dev.stand_ins import projects
from dev.stand_ins.act import Act, copy_action
from dev.stand_ins.world import open_world
from harness.environments import cache_environment, warm_environment
from harness.job import PASSING, Job
from harness.pull import GitPull, Pull

LONGEST = "test_under_act.py", "test_startup.py", "test_local_command.py", "test_cli_contract.py"
SHARED_CLI = pytest.StashKey()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(program): skip when that program is not on PATH")
    config.addinivalue_line("markers", "git: the pull request has a real history")


def pytest_xdist_setupnodes(config):
    """One warm CLI serves all the workers, and it loads while they collect."""
    running = ExitStack()
    config.add_cleanup(running.close)
    with suppress(CalledProcessError):  # A failed install fails only the tests that need it.
        config.stash[SHARED_CLI] = str(running.enter_context(warm_environment()))


def pytest_configure_node(node):
    node.workerinput["warm_cli"] = node.config.stash.get(SHARED_CLI, "")


def pytest_collection_modifyitems(items):
    """A long test that starts last would leave the other workers idle."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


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
def warm_cli(pytestconfig):
    if shared := getattr(pytestconfig, "workerinput", {}).get("warm_cli"):
        yield Path(shared)
    else:
        with warm_environment() as directory:
            yield directory


@pytest.fixture
def job(world, tmp_path, warm_cli):
    return Job(world, tmp_path, warm_cli)


@pytest.fixture
def pull(job, request):
    return GitPull(job) if request.node.get_closest_marker("git") else Pull(job)


@pytest.fixture
def cold_act(world, tmp_path):
    projects.write_project(tmp_path / "project", PASSING)
    action = copy_action(tmp_path / "the action")
    yield Act(world, action, tmp_path / "project", tmp_path / "runner")
    shutil.rmtree(tmp_path / "runner", ignore_errors=True)  # it can hold a whole environment


@pytest.fixture(scope="session")
def compiled_action(tmp_path_factory):
    """Its bytecode is checked by hash, as act's copies have new dates."""
    action = copy_action(tmp_path_factory.mktemp("compiled") / "the action")
    by_hash = py_compile.PycInvalidationMode.CHECKED_HASH
    compileall.compile_dir(action / "scripts/evalshift_ci", quiet=1, invalidation_mode=by_hash)
    return action


@pytest.fixture
def act(cold_act, warm_cli, compiled_action):
    """The Actions cache already holds an environment, which starts at once."""
    shutil.copytree(compiled_action, cold_act.action, dirs_exist_ok=True)
    cache_environment(cold_act, warm_cli)
    return cold_act
