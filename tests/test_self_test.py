"""The projects that the repository's own workflows gate, run with those workflows' inputs."""

import os
import shutil
import signal
import subprocess
import sys

import yaml

from dev import ROOT
from dev.stand_ins.projects import MODELS
from dev.stand_ins.world import machine_environment, read_outputs
from evalshift_ci.cli.process import HOST
from harness.scratch import replace_in, run_script


def inputs_of(workflow, job, step):
    jobs = yaml.load((ROOT / ".github/workflows" / workflow).read_bytes(), yaml.BaseLoader)["jobs"]
    (found,) = (each for each in jobs[job]["steps"] if each.get("id") == step)
    return {name: value for name, value in found["with"].items() if "${{" not in value}


def test_the_self_test_is_green_once_and_red_once(job, tmp_path):
    folder, outputs = job.workspace / ".cache/self-test", tmp_path / "outputs"
    shutil.rmtree(job.workspace)
    assert run_script(ROOT, "dev", "self_test", folder, GITHUB_OUTPUT=str(outputs)).returncode == 0
    model = read_outputs(outputs)
    try:
        env = {"OPENAI_API_BASE": model["api-base"]}
        green = job.run(env=env, **inputs_of("ci.yml", "self-test", "green"))
        red = job.run(env=env, **inputs_of("ci.yml", "self-test", "red"))
    finally:
        os.kill(int(model["pid"]), signal.SIGTERM)
    assert (green.code, green.outputs["verdict"]) == (0, "pass")
    assert (red.code, red.outputs["verdict"]) == (1, "fail")
    assert job.provider.calls == job.hosted.requests == job.github.requests == []


def test_the_dogfood_project_loads_on_the_pin(job):
    inputs = inputs_of("dogfood.yml", "dogfood", "evalshift")
    command = [sys.executable, "-I", "-S", HOST, job.cli_environment, "validate"]
    command += ["--config", inputs["config"], "--suite", inputs["suite"]]
    env = machine_environment() | job.world.endpoints() | {"HOME": str(job.folder)}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_dogfood_project_runs_and_pushes_with_scripted_models(job):
    inputs = inputs_of("dogfood.yml", "dogfood", "evalshift")
    shutil.copytree(ROOT / "examples/dogfood", job.workspace / "examples/dogfood")
    config = job.workspace / inputs["config"]
    real = yaml.safe_load(config.read_bytes())["defaults"]
    for role, scripted in MODELS.items():
        replace_in(config, f"{role}: {real[role]}", f"{role}: {scripted}")
    outcome = job.run(**inputs)
    assert (outcome.code, outcome.outputs["conclusion"]) == (0, "success")
    assert outcome.outputs["run_id"] in job.hosted.bundles
    assert len(job.provider.calls) == 8
