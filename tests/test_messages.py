"""Mistakes whose message once sent users the wrong way."""

import pytest

from dev.stand_ins.provider import by_keyword, refusal
from dev.stand_ins.server import Reply
from dev.stand_ins.world import PROVIDER_KEY
from harness.job import FAILING


@pytest.mark.parametrize(
    ("who", "said"), [("fork", "from a fork"), ("dependabot", "Secrets and variables > Dependabot")]
)
def test_no_provider_key_where_github_withholds_secrets(job, who, said):
    event = job.world.pull_request()
    if who == "fork":
        event["pull_request"]["head"]["repo"] = {"full_name": "someone/agent"}
    options = {
        "hosted": "false",
        "event": event,
        "env": {"OPENAI_API_KEY": "", "GITHUB_ACTOR": f"{who}[bot]"},
    }
    assert said in job.run(**options).annotations("error")
    job.github.files = [{"filename": "README.md"}]
    assert job.run(paths="auto", **options).outputs["verdict"] == "skipped"


def test_a_key_pasted_with_a_newline_works(job):
    job.provider.script = lambda call: (
        by_keyword(call) if call.key == PROVIDER_KEY else refusal("No", 401)
    )
    outcome = job.run(env={"OPENAI_API_KEY": PROVIDER_KEY + "\n"})
    assert outcome.code == 0
    assert "OPENAI_API_KEY has a line break" in outcome.stderr


def test_yml_for_yaml(job):
    (job.workspace / "evalshift.yaml").rename(job.workspace / "evalshift.yml")
    assert "but 'evalshift.yml' does" in job.run().annotations("error")


@pytest.mark.parametrize(
    ("paths", "changed", "runs"),
    [
        ("auto", "prompts/a.py", True),
        ("auto", "data.py", False),
        ("src/**", "shared/schema.json", True),
        ("src/**", "README.md", False),
        ("auto\nsrc/**\n!prompts/**", "prompts/a.py", True),
    ],
)
def test_a_file_that_the_config_names_always_counts(job, paths, changed, runs):
    entry = {"id": "p", "detection": "python_string", "path": "prompts/a.py", "variable": "P"}
    schema = {"type": "json_schema", "schema_path": "shared/schema.json"}
    job.write([], prompts=[entry], evaluators={"structural": [schema]})
    job.github.files = [{"filename": changed}]
    assert ("cli-key" in job.run("prepare", paths=paths).outputs) is runs


def test_a_comment_that_github_refuses_as_invalid_gets_a_minimal_one(job):
    job.write(FAILING)
    invalid = Reply({"message": "Validation Failed"}, 422)
    job.github.override("POST .*/comments", lambda r: invalid if b"Input:" in r.content else None)
    assert "Input:" in job.run().summary
    assert "❌ failed" in job.headline
    assert "GitHub refused the full report. It is in the job summary." in job.comment


def test_a_status_or_comment_that_github_keeps_refusing_gets_an_annotation(job):
    job.github.override("POST ", Reply({"message": "Forbidden"}, 403))
    warned = job.run().annotations("warning")
    assert "could not set commit status: HTTP 403" in warned
    assert "could not upsert PR comment: HTTP 403" in warned
