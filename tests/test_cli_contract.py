import shutil
import subprocess

import pytest

from dev import ROOT
from dev.stand_ins.world import machine_environment
from harness.environments import OLDER_PINS, PIN, installed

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
            for path in Path(".evalshift").glob("runs/*/*.json"):
                path.write_text(reworded(path.read_text(), {files}))
"""


def contract(*arguments):
    command = [ROOT / "scripts" / "cli_contract.sh", *arguments]
    return subprocess.run(command, env=machine_environment(), capture_output=True, text=True)


@pytest.fixture
def breaches_after(warm_cli, tmp_path):
    def drift(flags=(), output=(), files=()):
        environment = shutil.copytree(warm_cli, tmp_path / "cli")
        source = DRIFTED_CLI.format(flags=dict(flags), output=dict(output), files=dict(files))
        (environment / "drifted.py").write_text(source)
        (entry_points,) = environment.glob("*.dist-info/entry_points.txt")
        entry_points.write_text("[console_scripts]\nevalshift = drifted:app\n")
        done = contract("--environment", environment)
        assert (done.returncode, done.stderr) == (1, "")
        assert "Adapt the helper to it" in done.stdout
        prefix = "::error title=CLI contract::"
        lines = [line for line in done.stdout.splitlines() if line.startswith(prefix)]
        return [line.removeprefix(prefix).partition(": expected")[0] for line in lines]

    return drift


@pytest.mark.parametrize("version", [*OLDER_PINS, PIN])
def test_the_contract_holds(version):
    done = contract("--environment", installed(version))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok text_suite" in done.stdout


def test_fields_and_messages_that_drift_silently_are_each_named(breaches_after):
    renamed = {'"input_text"': '"input"', '"tool_diffs"': '"diffs"', '"ci_low"': '"low"'}
    assert breaches_after(files=renamed, output={"missing API key": "no credentials"}) == [
        "migration_decision.json ci_low and ci_high",
        "report.json input_text",
        "report.json tool_diffs",
        "what all prints on a missing key",
    ]


def test_a_lost_flag_and_a_reworded_run_line_are_caught(breaches_after):
    breaches = breaches_after(flags={"--runs-base": "--unknown"}, output={" r_": " id=r_"})
    assert breaches[0] == "the exit code of evalshift analyze --runs-base"
    assert breaches[1].startswith("no local EvalShift runs found")


def test_a_missing_environment_is_explained(tmp_path):
    done = contract("--environment", tmp_path / "nowhere")
    assert done.returncode == 2
    assert "make one with scripts/dev install_cli" in done.stderr
