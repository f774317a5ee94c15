import re
import subprocess

import pytest

from dev import ROOT
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.world import machine_environment
from harness.environments import OLDER_PINS, altered, installed

NEW_DEFAULT = (
    "config/models.py",
    "    insights_model: str | None = None\n",
    "    insights_model: str | None = None\n    top_p: float = 1.0\n",
)
NEW_ROW_FIELD = (
    "suite/models.py",
    "    expected_no_tools: bool = False\n",
    "    expected_no_tools: bool = False\n    suffix: str = ''\n",
)


def contract(*arguments):
    command = [ROOT / "scripts" / "cli_contract.sh", *arguments]
    return subprocess.run(command, env=machine_environment(), capture_output=True, text=True)


def test_the_contract_holds():
    done = contract("--environment", installed())
    checks = "names", "plain_project", "change_check", "push_refusals", "single_calls"
    assert (done.stdout.splitlines(), done.stderr) == ([f"ok {name}" for name in checks], "")
    assert done.returncode == 0


@pytest.mark.parametrize("version", OLDER_PINS)
def test_an_older_release_runs_as_the_plain_cli_does_and_catches_a_broken_edit(version):
    checks = "plain_project", "change_check"
    done = contract("--environment", installed(version), "--only", *checks)
    assert (done.stdout.splitlines(), done.stderr) == ([f"ok {name}" for name in checks], "")


def test_each_way_that_a_release_has_drifted_is_named(tmp_path):
    edits = [
        NEW_DEFAULT,
        NEW_ROW_FIELD,
        ("config/models.py", "default=50.0", "default=5.0"),
        ("evaluators/llm_judge.py", "JUDGE_PROMPT_TEMPLATE", "PROMPT"),
        ("runner/orchestrator.py", "toolset_cache", "toolsets"),
    ]
    done = contract("--environment", altered(tmp_path / "cli", edits=edits), "--only", "names")
    assert re.findall("::error title=CLI contract::(.*)", done.stdout) == [
        "what the engine uses and the release lacks: expected [], got "
        "['evalshift_cli.evaluators.llm_judge.JUDGE_PROMPT_TEMPLATE', "
        '"evalshift_cli.runner.orchestrator.resolve_example_tools: '
        "missing a required argument: 'toolsets'\"]",
        "new fields of Defaults: expected [], got ['top_p']",
        "new fields of SuiteExample: expected [], got ['suffix']",
        "the default of max_cost_usd: expected 5.0, got 50.0",
    ]
    assert done.returncode == 1


def test_a_release_that_sends_scores_or_refuses_otherwise_is_caught(tmp_path):
    """The engine goes round the first two edits, so only a comparison can find them."""
    edits = [
        ("runner/orchestrator.py", "render(tmpl.content,", "render(tmpl.content.strip(),"),
        (
            "cli/commands/evaluate.py",
            "fh.write(record.",
            "fh.write(record.model_copy(update={'explanation': 'new'}).",
        ),
        ("hosted/push.py", "needs a paid plan", "is not covered"),
    ]
    only = "--only", "plain_project", "push_refusals"
    done = contract("--environment", altered(tmp_path / "cli", edits=edits), *only)
    found = re.findall("::error title=CLI contract::(.*?): expected", done.stdout)
    assert (found[0], found[-1]) == ("a request", "the advice on HTTP 402")
    assert "the pushed run's examples[0].scores[0].explanation" in found


def test_a_later_releases_field_is_sent_if_a_rows_and_stops_the_job_if_a_default(job, tmp_path):
    sends_it = "runner/orchestrator.py", "prompt=prompt_text,", "prompt=item.example.suffix,"
    job.cli_environment = altered(tmp_path / "cli", edits=[NEW_DEFAULT, NEW_ROW_FIELD, sends_it])
    rows = [examples(1)[0] | {"suffix": "From the new field."}]
    job.write(rows, defaults=MODELS | {"top_p": 0.5})
    outcome, calls = job.paid(hosted="false")
    assert (outcome.outputs["verdict"], calls) == ("error", [])
    assert "defaults.top_p: this release of the action would ignore it" in outcome.summary
    job.write(rows)
    _, calls = job.paid(hosted="false")
    assert [call.prompt for call in calls] == ["From the new field."] * 2


def test_a_missing_environment_is_explained(tmp_path):
    done = contract("--environment", tmp_path / "nowhere")
    assert done.returncode == 2
    assert "make one with scripts/dev install_cli" in done.stderr
