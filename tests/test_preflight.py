import json
import resource

import pytest

from dev.stand_ins import hosted
from dev.stand_ins.hosted import error
from dev.stand_ins.projects import MODELS
from dev.stand_ins.server import Reply
from evalshift_ci.cli import odd_files
from harness.job import PASSING

STOPPED = {"run_url": "", "diff_url": "", "run_id": "", "regression_count": "0"}


def assert_stopped_unpaid(job, outcome):
    assert outcome.code == 1
    assert job.provider.calls == []
    assert outcome.outputs.items() >= (STOPPED | {"conclusion": "failure"}).items()
    assert outcome.summary.startswith("## EvalShift did not run")
    assert job.status["state"] == "error"
    assert outcome.stderr == ""


def test_one_call_names_the_project_and_its_visibility(job):
    assert job.run().code == 0
    (call,) = job.hosted.seen("preflight")
    assert call.json == {"project_slug": "acme/agent", "repo_private": True, "parallelism": 1}
    assert call.headers["authorization"] == f"Bearer {hosted.TOKEN}"
    assert job.hosted.requests[0] is call


def test_402_stops_even_a_report_only_job_and_comments(job):
    details = {"feature": "runs_per_month", "limit": 50, "upgrade_url": "https://x.test/up"}
    job.hosted.override("preflight", error(402, "Monthly quota used up", **details))
    outcome = job.run(fail_on="never")
    assert_stopped_unpaid(job, outcome)
    assert (
        "::error title=EvalShift::Monthly quota used up%0AUpgrade: https://x.test/up" in outcome.log
    )
    for text in (job.comment, outcome.summary):
        assert "Monthly quota used up" in text
        assert "| limit | 50 |" in text
        assert "(https://x.test/up)" in text


@pytest.mark.parametrize(
    ("reply", "inputs", "said", "unsaid"),
    [
        (
            error(401, "Revoked"),
            {},
            "rejected the token (HTTP 401): Revoked\nThe key",
            "permission",
        ),
        (
            Reply({"detail": "Permission denied: run:create"}, 403),
            {},
            "refused the plan preflight (HTTP 403): Permission denied: run:create\n"
            "The EvalShift token is missing the 'run:create' permission.",
            "suspended",
        ),
        (error(403, "Closed", "account_suspended"), {}, "account is suspended", "permission"),
        (
            error(404, "Not found"),
            {"create_project": "false"},
            "has no project 'acme/agent' this token can reach (HTTP 404), and "
            "create-project: false forbids the push to create it.",
            "first push",
        ),
    ],
    ids=["401", "403", "suspended", "404"],
)
def test_an_answer_that_the_push_would_repeat_stops_without_a_comment(
    job, reply, inputs, said, unsaid
):
    job.hosted.override("preflight", reply)
    outcome = job.run(fail_on="never", **inputs)
    assert_stopped_unpaid(job, outcome)
    assert said in outcome.annotations("error")
    assert unsaid not in outcome.annotations("error")
    assert job.github.comments == []


def test_404_goes_on_when_the_push_may_create_the_project(job):
    job.hosted.override("preflight", error(404, "Not found"))
    outcome = job.run()
    assert outcome.code == 0
    notice = (
        "::notice title=EvalShift preflight::project 'acme/agent' is not on hosted EvalShift yet"
    )
    assert notice in outcome.stdout


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(status=405), "predates POST /runs/preflight (HTTP 405)"),
        (Reply(status=503), "HTTP 503"),
        (error(422, "Bad body"), "HTTP 422: Bad body"),
        (Reply(status=409), "HTTP 409"),
        (Reply(b"<html>"), "not a JSON object"),
        (Reply({}, manner="cut"), "cut short"),
        (Reply(manner="hang"), "timed out"),
    ],
    ids=["405", "503", "422", "409", "html", "cut", "timeout"],
)
def test_no_usable_answer_warns_and_goes_on(job, reply, reason):
    job.hurry(ATTEMPT_SECONDS=1, REQUEST_SECONDS=1.5)
    job.hosted.override("preflight", reply)
    outcome = job.run()
    assert outcome.code == 0
    assert outcome.stderr.startswith("warning: plan preflight skipped: ")
    assert reason in outcome.stderr


def test_a_config_with_no_project_stops_before_any_call(job):
    job.write(PASSING, project=None)
    outcome = job.run()
    assert_stopped_unpaid(job, outcome)
    assert "has no project:" in outcome.annotations("error")


BLOCK_STYLE = f"""{{project}}
prompts: [{{{{id: a, detection: manual, content: "{{{{q}}}}", variables: [q]}}}}]
defaults: {{{json.dumps(MODELS)}}}
evaluators: {{{{structural: [{{{{type: length, min_chars: 5}}}}]}}}}
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + BLOCK_STYLE.format(project="project: acme/agent"),
        BLOCK_STYLE.format(project="project: acme/agent").replace("\n", "\r\n"),
        BLOCK_STYLE.format(project="'project' : \"acme/agent\"  # ours"),
        BLOCK_STYLE.format(project="---\nproject:\n  acme/agent"),
    ],
    ids=["bom", "crlf", "quotes", "folded"],
)
def test_the_config_is_read_as_yaml(job, text):
    (job.workspace / "evalshift.yaml").write_bytes(text.encode())
    job.hosted.override("preflight", error(402, "No"))
    assert job.run().code == 1
    assert job.hosted.seen("preflight")[0].json["project_slug"] == "acme/agent"


@pytest.mark.parametrize("content", [b"a: [", "a: b".encode("utf-16")], ids=["syntax", "utf-16"])
def test_an_unreadable_config_is_named(job, content):
    (job.workspace / "evalshift.yaml").write_bytes(content)
    outcome = job.run()
    assert_stopped_unpaid(job, outcome)
    assert "'evalshift.yaml' is not valid YAML in UTF-8" in outcome.annotations("error")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"evaluators": None}, "no evaluators are configured"),
        ({"evaluators": {"structural": [{"type": "regex", "pattern": "("}]}}, "regex evaluator"),
        (
            {"evaluators": {"structural": [{"type": "json_schema", "schema_path": "gone.json"}]}},
            "gone.json",
        ),
        ({"evaluators": {"agent_trace": [{"name": "a"}]}}, "imported traces"),
        ({"slices": []}, "`slices` was removed"),
        ({"defaults": MODELS | {"target_model": "gemini-2.5-pro"}}, "GEMINI_API_KEY"),
    ],
    ids=["no-evaluator", "regex", "schema", "traces", "removed-key", "provider-key"],
)
def test_a_config_that_cannot_work_is_refused_unpaid_with_the_reason(job, config, reason):
    job.write(PASSING, **config)
    outcome = job.run()
    assert_stopped_unpaid(job, outcome)
    assert reason in outcome.annotations("error")


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (b"\n\xef\xbb\xbf", "without a byte order mark"),
        (b'{"id": "x"}\n', "line 1"),
        (b"\xff", "UTF-8"),
    ],
    ids=["joined-files", "schema", "encoding"],
)
def test_the_annotation_says_why_the_cli_refused_a_suite(job, start, reason):
    suite = job.workspace / "golden.jsonl"
    suite.write_bytes(start + suite.read_bytes())
    outcome = job.run()
    assert_stopped_unpaid(job, outcome)
    assert "command failed (1): evalshift all --yes" in outcome.annotations("error")
    assert reason in outcome.annotations("error")


@pytest.mark.parametrize("selection", [{"suite": "cases.jsonl"}, {"suite_name": "wired"}])
def test_files_with_a_byte_order_mark_give_the_same_run_and_stay_as_they_were(job, selection):
    prompt = {"id": "reply", "detection": "python_string", "path": "p.py", "variable": "PROMPT"}
    schema = {"structural": [{"type": "json_schema", "schema_path": "schema.json"}]}
    wired = {"wired": {"path": "cases.jsonl"}}
    job.write(PASSING, prompts=[prompt | {"variables": ["q"]}], evaluators=schema, suites=wired)
    (job.workspace / "golden.jsonl").rename(job.workspace / "cases.jsonl")
    (job.workspace / "p.py").write_text('PROMPT = "{q}"\n')
    (job.workspace / "schema.json").write_text("{}")
    clean = job.run(**selection)
    clean_hash = job.bundle["manifest"]["dataset_hash"]
    marked = {file: b"\xef\xbb\xbf" + file.read_bytes() for file in job.workspace.glob("[!.]*")}
    for file, content in marked.items():
        file.write_bytes(content)

    outcome = job.run(**selection)
    assert (outcome.code, outcome.outputs["verdict"]) == (0, clean.outputs["verdict"])
    assert (len(job.hosted.bundles), job.bundle["manifest"]["dataset_hash"]) == (2, clean_hash)
    assert outcome.annotations("notice").count("is read without its byte order mark") == 3
    assert {file: file.read_bytes() for file in marked} == marked


def test_a_marked_file_stays_whole_when_the_disk_is_full(tmp_path):
    suite = tmp_path / "golden.jsonl"
    suite.write_bytes(content := b"\xef\xbb\xbf" + b"{}\n" * 5000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with odd_files.set_aside([suite], []):
            during = suite.read_bytes()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (during, suite.read_bytes(), list(tmp_path.iterdir())) == (content, content, [suite])


def test_an_empty_config_is_named(job):
    (job.workspace / "evalshift.yaml").write_text("# to do\n")
    assert "'evalshift.yaml' holds no settings" in job.run().annotations("error")
