import gzip
import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dev.stand_ins import github, hosted
from dev.stand_ins.projects import examples
from dev.stand_ins.provider import TARGET, by_keyword, completion, refusal
from dev.stand_ins.server import Reply, Server
from dev.stand_ins.world import PROVIDER_KEY, read_outputs
from evalshift_ci import runner
from evalshift_ci.remote import statuses

SECRETS = {
    "DATABASE_PASSWORD": "p<a>ss\"w'rd&more",
    "AWS_SECRET_ACCESS_KEY": "abc/def+ghi=jkl",
    "SIGNING_KEY": "first-line-of-key\nsecond-line-of-key",
    "CACHE_URL": "redis://user:url-password-1@127.0.0.1",
}


@pytest.fixture
def elsewhere():
    with Server() as server:
        yield server


def everything_published(job, outcome):
    log = re.sub(r"::add-mask::.*", "", outcome.log)
    uploads = [gzip.decompress(put.content).decode() for put in job.hosted.seen("PUT")]
    files = [path.read_text() for path in job.workspace.glob(".evalshift/runs/*/*.*[lnm]")]
    files += [Path(path).read_text() for path in outcome.outputs["report_path"].splitlines()]
    files += [path.read_text() for path in job.folder.glob("temp-*/*/responses/*/*")]
    sent = [request.content.decode() for request in job.github.requests]
    return [log, outcome.summary, str(outcome.outputs), *uploads, *files, *sent]


@pytest.mark.parametrize("limit", ["0", "1"], ids=["not-pushed", "pushed"])
def test_a_secret_that_a_provider_echoes_appears_nowhere(job, limit):
    echoed = " ".join([PROVIDER_KEY, hosted.TOKEN, github.TOKEN, *SECRETS.values()])

    def leaky(call):
        if call.model == TARGET and "LEAK" in call.prompt:
            return refusal(f"Incorrect API key provided: {echoed}", 401)
        if call.model == TARGET and "ECHO" in call.prompt:
            return completion(echoed)
        return by_keyword(call)

    evaluators = {"structural": [{"type": "length", "max_chars": 50}]}
    job.write(examples(6) + examples(1, "LEAK") + examples(1, "ECHO"), evaluators=evaluators)
    job.provider.script = leaky
    outcome = job.run(env=SECRETS, max_error_rate=limit)
    assert len(job.hosted.bundles) == int(limit)
    assert "&lt;redacted&gt;" in job.comment
    for text in everything_published(job, outcome):
        for piece in (
            "loopback_0",
            "loopback-provider",
            "rd&",
            "def+ghi",
            "line-of-key",
            "url-pass",
        ):
            assert piece not in text


def test_a_secret_that_a_server_echoes_appears_nowhere(job):
    job.policy_says(hosted.TOKEN, reason=hosted.TOKEN, policy_source=hosted.TOKEN)
    job.diff_says(1, [(hosted.TOKEN, -1)])
    for text in everything_published(job, job.run()):
        assert hosted.TOKEN not in text


def test_settings_that_only_look_secret_change_no_result(job):
    job.write(examples(8, "SHORT"))
    env = {"TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "400", "JWT_SECRET": "fail"}
    assert job.run(env=env | {"APP_SECRET": "target", "TOKENIZER": "gpt-4o"}).code == 1
    assert job.status["state"] == "failure"
    assert job.bundle["manifest"]["source_model"] == "openai/gpt-4o"


def test_the_diff_is_fetched_from_another_origin_without_the_token(job, elsewhere):
    elsewhere.override("", Reply({"aggregate_delta": {"regressions": 2}}))
    job.diff_says(link=f"{elsewhere.url}/signed")
    assert job.run(fail_on="regression").outputs["regression_count"] == "2"
    assert "authorization" not in elsewhere.requests[0].headers


def test_no_redirect_or_link_header_leads_a_token_away(job, elsewhere):
    job.hosted.override("GET|preflight", Reply(status=307, headers={"Location": elsewhere.url}))
    job.github.override(
        "GET .*comments", Reply([], headers={"Link": f'<{elsewhere.url}>; rel="next"'})
    )
    job.run()
    assert (elsewhere.requests, job.github.comments) == ([], [])


@pytest.mark.skipif(not os.path.exists("/proc/self/environ"), reason="needs /proc")
@pytest.mark.parametrize("is_hosted", [True, False])
def test_the_cli_gets_the_jobs_environment_without_what_is_ours(job, is_hosted):
    seen = {}

    def look_at_the_cli(call):
        for path in Path("/proc").glob("[0-9]*"):
            try:
                command = (path / "cmdline").read_text()
                if "hand_over.py" in command and str(job.folder) in command:
                    seen.update(command=command, environment=(path / "environ").read_text())
            except OSError:
                continue
        return by_keyword(call)

    job.provider.script = look_at_the_cli
    env = {"GH_TOKEN": github.TOKEN, "EVALSHIFT_TOKEN": "es_other", "MINE": "kept"}
    job.run(env=env, hosted=str(is_hosted))
    variables = dict(pair.split("=", 1) for pair in seen["environment"].split("\0") if pair)
    assert (variables["MINE"], variables["COLUMNS"]) == ("kept", "512")
    assert variables.get("EVALSHIFT_TOKEN") == (hosted.TOKEN if is_hosted else None)
    assert not [name for name in variables if name.startswith(("INPUT_", "GITHUB_OUTPUT"))]
    assert github.TOKEN not in seen["environment"]
    assert hosted.TOKEN not in seen["command"]


def test_cli_output_cannot_issue_workflow_commands(job):
    message = "a\n::set-output name=a::b\r  ::stop-commands::x\nb ##[Error]c"
    job.hurry()
    job.hosted.override("POST /runs$", Reply({"detail": message}, 400))
    outcome = job.run()
    assert "set-output" in outcome.stdout
    assert "##[" not in outcome.log
    commands = re.findall(r"^\s*::([\w-]+)", outcome.log, re.MULTILINE)
    assert set(commands) == {"add-mask", "error"}


awkward = st.lists(
    st.sampled_from(
        ["::", ":", "##[", "#", "\n", "\r", " ", "\x1b[0m", "\x00", "<<", "=", "😀", "a"]
    )
).map("".join)


@given(awkward)
def test_no_text_reads_as_a_command(text):
    logged = runner.harmless(text)
    assert "##[" not in logged
    assert not any(line.strip().startswith("::") for line in re.split(r"[\r\n]", logged))


@given(awkward.map(lambda text: text.replace("\r", "\n")))
def test_no_value_breaks_the_outputs_file(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("outputs") / "file"
    runner.connect({"GITHUB_OUTPUT": str(path)})
    runner.set_outputs({"first": text, "second": "2"})
    assert read_outputs(path) == {"first": text, "second": "2"}


@given(st.text(st.characters(), max_size=300) | awkward)
def test_github_accepts_every_status_description(text):
    description = statuses.status_text(text)
    assert len(description.encode("utf-16-le")) // 2 == len(description) <= 140
