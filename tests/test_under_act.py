"""The real action.yml and the real CLI, under a real runner."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from dev import ROOT
from dev.stand_ins import projects
from dev.stand_ins.act import workflow
from dev.stand_ins.github import HEAD
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import TARGET, by_keyword, completion
from evalshift_ci.cli.process import Cli
from harness.environments import cache_environment
from harness.job import PASSING, wait_until
from harness.reading import job_rows

pytestmark = pytest.mark.needs("act")

PACKAGES = "import os, sys; print(*(os.listdir(it) for it in sys.path if os.path.isdir(it)))"
SNAPSHOT = f'{{ env | grep -v "^GITHUB_" | sort; command -v python3; python3 -Pc "{PACKAGES}"; }} >'


def gated(act, **inputs):
    """A workflow that records the step's outputs, and that the job was left as it was."""
    record = f"echo \"$OUTPUTS\" > '{act.folder}/outputs.json'; cp \"$REPORT\" '{act.folder}'"
    env = {"OUTPUTS": "${{ toJSON(steps.gate.outputs) }}"}
    env["REPORT"] = "${{ steps.gate.outputs.report_path }}"
    return workflow(
        [
            {"run": f"{SNAPSHOT} '{act.folder}/before'"},
            act.step(**inputs),
            {"if": "always()", "run": f"{SNAPSHOT} '{act.folder}/after'"},
            {"if": "always()", "env": env, "run": record},
        ]
    )


def outputs(act):
    return json.loads((act.folder / "outputs.json").read_text())


def test_a_baseline_then_a_regression_then_its_fix(cold_act, warm_cli):
    act, world = cold_act, cold_act.world
    projects.write_project(act.project, examples(10, tag="billing") + examples(10, tag="refunds"))
    for steering in ("uv.toml", "pyproject.toml"):
        (act.project / steering).write_text("no-index = true\n[tool.uv]\nno-index = true\n")
    (act.project / "pip.py").write_text("raise SystemExit('the repository was imported')")

    pushed = act.run(gated(act), "push")
    assert pushed.returncode == 0, pushed.stdout
    assert "Installing evalshift" in pushed.stdout
    (baseline,) = world.hosted.bundles
    assert world.hosted.bundles[baseline]["manifest"]["branch"] == "main"
    assert (act.folder / "before").read_text() == (act.folder / "after").read_text()

    def regressed(call):
        return (
            completion("no")
            if call.model == TARGET and "refunds" in call.prompt
            else by_keyword(call)
        )

    world.github.head, world.provider.script = "b" * 40, regressed
    red = act.run(gated(act, cache="false"))
    assert red.returncode == 1
    assert "Installing evalshift" not in red.stdout, "a moved environment has to work"
    run = list(world.hosted.bundles)[-1]
    diff_url = f"{world.hosted.view_url(baseline)}/diff/{run}"
    expected = {"conclusion": "failure", "verdict": "fail", "regression_count": "10", "run_id": run}
    expected |= {"run_url": world.hosted.view_url(run), "diff_url": diff_url}
    assert outputs(act).items() >= expected.items()
    assert (act.folder / "report.html").is_file()
    assert (world.github.status()["state"], world.github.status()["target_url"]) == (
        "failure",
        diff_url,
    )
    (comment,) = world.github.comments
    assert "| refunds | -100 pts |" in comment["body"]

    shutil.rmtree(act.cache)  # The real environment has shown all that it can.
    cache_environment(act, warm_cli)
    world.github.head, world.provider.script = "c" * 40, by_keyword
    assert act.run(gated(act, cache="false")).returncode == 0
    assert (outputs(act)["conclusion"], outputs(act)["regression_count"]) == ("success", "0")
    assert world.github.status()["state"] == "success"
    assert [(c["id"], "✅ passed" in c["body"]) for c in world.github.comments] == [
        (comment["id"], True)
    ]


@pytest.mark.needs("git")
def test_from_an_archive_in_a_path_with_spaces(act, warm_cli):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    shutil.rmtree(act.action)
    act.action.mkdir()
    archive = subprocess.check_output(["git", "archive", "HEAD"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=act.action, check=True)
    assert " " in str(act.action)
    done = act.run(workflow([act.step(hosted="false", token="")]))
    assert done.returncode == 0, done.stdout
    assert act.world.hosted.requests == []

    # act runs a copy, in a folder of its own that may hold no space, so run one step in place too.
    temporary = act.folder / "a temporary folder"
    env = act.world.job_environment(temporary, {})
    (temporary / "evalshift-action").mkdir()
    (temporary / "evalshift-action" / warm_cli.name).symlink_to(warm_cli)
    env |= {"GITHUB_ACTION_PATH": str(act.action), "EVALSHIFT_ACTION_PYTHON": sys.executable}
    steps = yaml.safe_load((act.action / "action.yml").read_text())["runs"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("id") == "run")
    subprocess.run(["bash", "-e", "-c", script], cwd=act.project, env=env, check=True)
    assert len(act.world.hosted.bundles) == 1


@pytest.mark.needs("jq")
def test_the_workflow_that_evalshift_init_writes(act, warm_cli, tmp_path, monkeypatch):
    world = act.world
    (scaffold := tmp_path / "scaffold").mkdir()
    monkeypatch.chdir(scaffold)
    cli = Cli(warm_cli, act.environment() | world.endpoints())
    has_failed, printed = cli.command(["init", "--ci", "--provider", "openai"], 120)
    cli.stop()
    assert not has_failed, printed
    written = (scaffold / ".github/workflows/evalshift.yml").read_text()
    (step,) = (s for s in yaml.safe_load(written)["jobs"]["evalshift"]["steps"] if "with" in s)
    assert "job-index" in step["with"]["comment"]
    on_loopback = written.replace("fail-on: policy", f"host: {world.hosted.url}")
    # act does not set strategy.job-index, so every job would count as the first.
    on_loopback = on_loopback.replace("strategy.job-index == 0", "matrix.suite == 'alpha'")
    assert on_loopback.count(world.hosted.url) >= 1
    projects.write_suites(
        act.project, {"alpha": PASSING, "beta": examples(8, "SHORT"), "gamma": PASSING}
    )

    done = act.run(on_loopback)
    assert done.returncode == 1
    (comment,) = world.github.comments
    assert job_rows(comment["body"]) == {
        "evalshift (alpha)": "passed",
        "evalshift (beta)": "failed",
        "evalshift (gamma)": "passed",
    }
    assert world.github.status()["state"] == "failure"


def test_a_skip_ends_before_any_cache_or_install(cold_act):
    cold_act.world.github.files = [{"filename": "README.md"}]
    done = cold_act.run(gated(cold_act, paths="prompts/**").replace('cp \\"$REPORT\\"', "ls"))
    assert done.returncode == 0, done.stdout
    assert (outputs(cold_act)["verdict"], outputs(cold_act)["regression_count"]) == ("skipped", "0")
    assert "Run Main Restore the CLI" not in done.stdout
    assert not cold_act.cache.exists()


def test_a_workflow_that_names_an_older_python_gets_the_one_that_the_action_needs(act):
    act.world.github.files = [{"filename": "README.md"}]
    named = "3.11", "3.12.4", "3.13", "3.14.2"
    steps = [act.step(paths="a", python_version=it) | {"id": f"s{n}"} for n, it in enumerate(named)]
    done = act.run(workflow(steps))
    assert done.returncode == 0, done.stdout
    assert re.findall(r"Asked for Python ([\d.]+)\.", done.stdout) == [*["3.14"] * 3, "3.14.2"]


def test_a_python_that_cannot_be_set_up_is_reported(act):
    done = act.run(gated(act), STAND_IN_PYTHON="/nowhere")
    assert done.returncode == 1
    assert act.world.github.status(HEAD)["state"] == "error"
    assert outputs(act)["conclusion"] == "failure"


def children_of(parent):
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{parent}\n" in status.read_text():
                yield int(status.parent.name)


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="needs /proc")
def test_a_cancel_keeps_what_was_paid_for(act):
    provider = act.world.provider
    projects.write_project(act.project, examples(20), defaults=MODELS | {"concurrency": 1})
    provider.script = lambda call: time.sleep(0.2) or by_keyword(call)
    text = workflow([act.step()])
    with subprocess.Popen(
        act.command(text), env=act.environment(), stdin=subprocess.DEVNULL
    ) as job:
        wait_until(lambda: len(provider.calls) > 4)
        # act's own cancel kills the whole action; GitHub signals the step's first process.
        (step,) = children_of(job.pid)
        os.kill(step, signal.SIGINT)
    paid = len(provider.calls)
    assert paid < 40
    assert act.world.github.status()["description"] == "EvalShift error: the job was cancelled"

    provider.script = by_keyword
    assert act.run(text).returncode == 0
    assert len(provider.calls) - 40 <= 1, "only the call in flight is paid again"
