"""The real helper in a process of its own, forked so that it need not be imported for each job.

The tests under act, of the local command and of the demo start it as users do.
"""

import importlib
import os
import sys
from functools import partial
from multiprocessing import forkserver, get_context
from unittest.mock import patch

import evalshift_action

_FORKS = get_context("forkserver")
_FORKS.set_forkserver_preload([__name__])


def start_helper(step, environment, workspace, printed, limits):
    """Its stdout and stderr go to the folder `printed`. `limits` is as in {"module.NAME": 1}."""
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    for name in ("stdout", "stderr"):
        (printed / name).touch()
    process = _FORKS.Process(target=_run, args=(step, environment, workspace, printed, limits))
    process.daemon = True
    process.start()
    return process


def given(result):
    """The `limits` for a job that skips the first four stages, and publishes that result."""
    return {
        "evalshift_action.start_job": partial(_constant, None),
        "evalshift_action.run_suites": partial(_constant, [result]),
    }


def _constant(value, *_):
    return value


def _run(step, environment, workspace, printed, limits):
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(printed / name, os.O_WRONLY), number)
    os.chdir(workspace)
    os.environ.clear()
    os.environ.update(environment)
    for target, value in limits.items():
        module, _, name = target.rpartition(".")
        patch.object(importlib.import_module(module), name, value).start()
    evalshift_action.use_utf8()
    sys.exit(evalshift_action.main(step, environment))
