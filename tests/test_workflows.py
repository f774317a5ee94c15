import hashlib
import os
import re
import subprocess

import pytest
import yaml

from dev import ROOT
from evalshift_ci.job.manifest import read_manifest
from harness.scratch import copy_repository, replace_in, run_script

ACTION = ROOT / "action.yml"
WORKFLOWS = sorted(ROOT.glob(".github/workflows/*.yml"))
EXAMPLES = sorted(ROOT.glob("examples/workflows/*.yml"))
SCRIPTS = ROOT / "scripts"


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=[path.name for path in paths])


def load(path):
    return yaml.safe_load(path.read_bytes())


def steps_of(path):
    document = load(path)
    jobs = [document["runs"]] if path == ACTION else document["jobs"].values()
    return [step for job in jobs for step in job["steps"]]


def assert_clean(*command, stdin=""):
    done = subprocess.run(command, cwd=ROOT, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.needs("actionlint", "shellcheck")
def test_actionlint():
    # It also checks action.yml, because a workflow has `uses: ./`.
    assert_clean("actionlint", *WORKFLOWS, *EXAMPLES)


@pytest.mark.needs("shellcheck")
def test_shellcheck():
    assert_clean("shellcheck", ".ci/run", *SCRIPTS.glob("*.sh"))
    inline = "\n".join(step.get("run", "") for step in steps_of(ACTION))
    # SC1091 is a sourced file that it cannot find; the line above has checked that one.
    assert_clean("shellcheck", "--shell=bash", "--exclude=SC1091", "-", stdin=inline)


@pytest.mark.needs("zizmor")
def test_zizmor():
    options = ["--offline", "--strict-collection", "--config=.github/zizmor.yml"]
    assert_clean("zizmor", *options, ACTION, ".github/dependabot.yml", *WORKFLOWS, *EXAMPLES)


def test_every_helper_step_gets_every_input():
    mapping = {
        f"INPUT_{name.upper().replace('-', '_')}": f"${{{{ inputs.{name} }}}}"
        for name in load(ACTION)["inputs"]
    }
    helper_steps = [step for step in steps_of(ACTION) if "launch.sh" in step.get("run", "")]
    assert helper_steps
    for step in helper_steps:
        given = {name: value for name, value in step["env"].items() if name.startswith("INPUT_")}
        assert given == mapping, step["name"]


@each([ACTION, *WORKFLOWS, *EXAMPLES])
def test_no_expression_is_pasted_into_a_command(path):
    assert [step["run"] for step in steps_of(path) if "${{" in step.get("run", "")] == []


@each([ACTION, *WORKFLOWS])
def test_actions_are_pinned_by_commit(path):
    used = [step["uses"] for step in steps_of(path) if "uses" in step]
    assert [name for name in used if not re.fullmatch(r"\./|[\w/-]+@[0-9a-f]{40}", name)] == []


@each(EXAMPLES)
def test_an_example_uses_real_inputs_and_outputs_with_least_permissions(path):
    action, workflow = load(ACTION), load(path)
    (step,) = (s for s in steps_of(path) if s.get("uses") == "evalshift/evalshift-action@v0")
    (job,) = (job for job in workflow["jobs"].values() if step in job["steps"])
    assert step["with"].keys() <= action["inputs"].keys() - {"evalshift-version"}
    assert set(re.findall(r"\.outputs\.([\w-]+)", path.read_text())) <= action["outputs"].keys()
    least = {"contents": "read", "pull-requests": "write", "statuses": "write"}
    assert job.get("permissions", workflow["permissions"]) == least


@each(EXAMPLES)
def test_an_example_runs_again_on_a_new_base_and_only_a_push_cancels_a_run(path):
    workflow = load(path)
    types = workflow[True]["pull_request"]["types"]  # YAML reads `on` as true.
    assert {"opened", "synchronize", "reopened", "edited"} <= set(types)
    shared = "${{ github.event.action == 'synchronize' && github.ref || github.run_id }}"
    assert workflow["concurrency"]["group"] == "${{ github.workflow }}-" + shared


@pytest.mark.needs("sha256sum")
def test_ci_installs_no_micromamba_but_the_one_that_it_knows(tmp_path):
    (step,) = (s for s in steps_of(ROOT / ".github/workflows/ci.yml") if "SHA256" in str(s))
    stand_ins = 'gh() { echo other > "$RUNNER_TEMP/micromamba"; }; sudo() { echo installed; }\n'

    def printed(checksum):
        env = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(tmp_path), "SHA256": checksum}
        command = ["bash", "-ec", stand_ins + step["run"]]
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout

    assert "installed" not in printed(step["env"]["SHA256"])
    assert "installed" in printed(hashlib.sha256(b"other\n").hexdigest())


def test_a_new_cli_never_runs_in_a_job_that_can_write():
    workflow = load(ROOT / ".github/workflows/bump-cli-pin.yml")
    privileged = {
        name: job
        for name, job in workflow["jobs"].items()
        if re.search(
            r"write|secrets\.", str([job.get("permissions", workflow["permissions"]), job])
        )
    }
    assert list(privileged) == ["propose"]
    job = str(privileged["propose"])
    assert set(re.findall(r"scripts/([\w.]+)", job)) == {"bump_cli_pin.py"}
    assert re.findall(r"needs\.validate\.[\w.]+", job) == ["needs.validate.outputs.imports"]


def test_the_manifest_reader_agrees_with_pyyaml():
    action = load(ACTION)
    assert read_manifest() == {"inputs": action["inputs"], "outputs": action["outputs"]}


def test_the_generated_docs_are_current():
    done = run_script(ROOT, "dev", "build_docs", "--check")
    assert done.returncode == 0, done.stderr


def test_stale_docs_fail_the_check_until_they_are_built(tmp_path):
    scratch = copy_repository(tmp_path)
    replace_in(scratch / "action.yml", '"evalshift.yaml"', '"other.yaml"')
    done = run_script(scratch, "dev", "build_docs", "--check")
    assert done.returncode == 1
    assert "DOCS.md is out of date" in done.stderr
    assert "other.yaml" not in (scratch / "DOCS.md").read_text(encoding="utf-8")
    run_script(scratch, "dev", "build_docs")
    assert run_script(scratch, "dev", "build_docs", "--check").returncode == 0
