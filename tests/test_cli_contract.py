import re
import shutil
import subprocess

import pytest

from dev import ROOT
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.world import machine_environment
from harness.environments import OLDER_PINS, PIN, installed
from harness.pull import prompt
from harness.scratch import copy_repository, replace_in, run_script

# An entry point that is the real CLI, less one flag and with other words in what it writes.
DRIFTED_CLI = """
import os, sys, tempfile
from pathlib import Path
import warm_cli

def reworded(text, changes):
    for old, new in changes.items():
        text = text.replace(old, new)
    return text

def app():
    sys.argv = [reworded(argument, {flags}) for argument in sys.argv]
    stdout = os.dup(1)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as printed:
        os.dup2(printed.fileno(), 1)
        try:
            warm_cli.app()
        finally:
            os.dup2(stdout, 1)
            printed.seek(0)
            print(reworded(printed.read(), {output}))
            if "--runs-base" in sys.argv[:-1]:
                for path in Path(sys.argv[sys.argv.index("--runs-base") + 1]).glob("*/*.*"):
                    path.write_text(reworded(path.read_text(), {files}))
"""


def contract(*arguments):
    command = [ROOT / "scripts" / "cli_contract.sh", *arguments]
    return subprocess.run(command, env=machine_environment(), capture_output=True, text=True)


@pytest.fixture
def breaches_after(warm_cli, tmp_path):
    def drift(checks, flags=(), output=(), files=()):
        environment = shutil.copytree(warm_cli, tmp_path / "cli")
        source = DRIFTED_CLI.format(flags=dict(flags), output=dict(output), files=dict(files))
        (environment / "drifted.py").write_text(source)
        (entry_points,) = environment.glob("*.dist-info/entry_points.txt")
        entry_points.write_text("[console_scripts]\nevalshift = drifted:app\n")
        done = contract("--environment", environment, "--only", *checks.split())
        assert (done.returncode, done.stderr) == (1, "")
        assert "Adapt the helper to it" in done.stdout
        prefix = "::error title=CLI contract::"
        lines = [line for line in done.stdout.splitlines() if line.startswith(prefix)]
        return [line.removeprefix(prefix).partition(": expected")[0] for line in lines]

    return drift


@pytest.mark.parametrize("version", [*OLDER_PINS, PIN])
def test_the_contract_holds(version, warm_cli):
    done = contract("--environment", warm_cli if version == PIN else installed(version))
    assert done.returncode == 0, done.stdout + done.stderr
    assert {"ok same_requests", "ok change_check", "ok push"} <= set(done.stdout.splitlines())


def test_a_hosted_job_on_the_oldest_release_catches_a_broken_prompt(job, pull):
    job.use_own_process(version := OLDER_PINS[0])
    pull.edit(examples(8), {}, {"prompts": [prompt("answer {q}")]}, defaults=MODELS)
    outcome, calls = pull.run(hosted="true", evalshift_version=version)
    (result,) = outcome.results
    verdicts = [(each["check"], each["verdict"]) for each in result["comparisons"]]
    assert verdicts[1:] == [("change", "fail")] * 2
    assert (outcome.code, len(calls), list(job.hosted.bundles)) == (1, 32, [result["run_id"]])


def test_fields_and_messages_that_drift_silently_are_each_named(breaches_after):
    files = {'"ci_low"': '"low"', '"expected_names"': '"names"', "<body": "<main"}
    output = {"missing API key": "no credentials"}
    assert breaches_after("text_suite tool_suite run_failures", files=files, output=output) == [
        "migration_decision.json ci_low and ci_high",
        "<body in report.html",
        "scores.jsonl expected_names",
        "what the CLI prints on a missing key",
    ]


def test_a_lost_flag_and_a_reworded_url_are_caught(breaches_after):
    breaches = breaches_after("flags push", flags={"--insights": "--lost"}, output={"http:": "at"})
    assert breaches[0] == "the exit code of evalshift report --insights"
    assert breaches[1].startswith("push: ")


def test_a_request_that_the_helper_would_send_otherwise_is_caught(tmp_path):
    root = copy_repository(tmp_path / "repository")
    runtime = root / "scripts" / "evalshift_ci"
    replace_in(runtime / "compare" / "pairing.py", '"generation_config", ', "")
    replace_in(runtime / "cli" / "calls.py", "Output B:", "Answer B:")
    only = ["--only", "same_requests", "judge"]
    done = run_script(root, "dev", "cli_contract", "--environment", installed(), *only)
    assert re.findall("::error title=CLI contract::(.*?): expected", done.stdout) == [
        "the requests for generation_config",
        "the requests for tool_choice",
        "the separators in the judge's prompt",
    ]


def test_a_missing_environment_is_explained(tmp_path):
    done = contract("--environment", tmp_path / "nowhere")
    assert done.returncode == 2
    assert "make one with scripts/dev install_cli" in done.stderr
