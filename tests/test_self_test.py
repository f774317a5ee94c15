"""The projects that the repository's own workflows gate, run with those workflows' inputs."""

import os
import shutil
import signal

import yaml

from dev import ROOT
from dev.stand_ins.projects import MODELS
from dev.stand_ins.world import read_outputs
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


def test_the_dogfood_project_loads_and_asks_for_its_key(job):
    shutil.copytree(ROOT / "examples/dogfood", job.workspace / "examples/dogfood")
    (result,) = job.run(**inputs_of("dogfood.yml", "dogfood", "evalshift")).results
    assert result["reason"].startswith("could not evaluate: missing API key for gemini-2.5-flash")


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
