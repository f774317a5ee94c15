import pytest

from dev.stand_ins import hosted
from dev.stand_ins.hosted import error
from dev.stand_ins.projects import MODELS
from dev.stand_ins.provider import completion
from dev.stand_ins.server import Reply
from harness.job import PASSING

STOPPED = {"run_url": "", "diff_url": "", "run_id": "", "regression_count": "0"}


@pytest.fixture
def job(job):
    """Any run will do, so it is the smallest."""
    job.write(PASSING[:1])
    return job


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
        (Reply(b"<html>"), "not a JSON object"),
        (Reply({}, manner="cut"), "cut short"),
        (Reply(manner="hang"), "timed out"),
    ],
    ids=["405", "503", "422", "html", "cut", "timeout"],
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


def test_an_unreadable_config_stops_before_the_plan_is_checked(job):
    (job.workspace / "evalshift.yaml").write_text("a: [")
    outcome = job.run()
    assert_stopped_unpaid(job, outcome)
    assert "'evalshift.yaml', line 1: not valid YAML" in outcome.annotations("error")
    assert job.hosted.requests == []


def test_one_job_names_every_mistake_with_its_place(job):
    rows = [PASSING[0] | {"input": {}}, {"id": "x"}, PASSING[1] | {"tags": "vip"}]
    evaluators = {"structural": [{"type": "json_schema", "schema_path": "gone.json"}]}
    job.write(rows, evaluators=evaluators, defaults=MODELS | {"max_tokens": "inf", "model": "a"})
    outcome = job.run()
    assert_stopped_unpaid(job, outcome)
    for said in (
        "'evalshift.yaml': defaults.max_tokens: Input should be a valid integer",
        "'evalshift.yaml': defaults.model is not a known key. Correct its spelling, or remove it.",
        "'golden.jsonl', line 1: input is not a known key",
        "'golden.jsonl', line 2, prompt 'reply': it needs the input 'q'",
        "'golden.jsonl', line 3: tags: Input should be a valid list",
        "'evalshift.yaml', evaluators.structural: 'gone.json' is missing",
    ):
        assert said in outcome.annotations("error")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"evaluators": None}, "no evaluators are configured"),
        (
            {"evaluators": {"structural": [{"type": "json_schema", "schema_path": "s.json"}]}},
            "'s.json' is not a valid JSON schema: 'text' is not valid",
        ),
        ({"slices": []}, "`slices` was removed"),
        ({"defaults": MODELS | {"target_model": "gemini-2.5-pro"}}, "GEMINI_API_KEY"),
    ],
    ids=["no-evaluator", "schema", "removed-key", "provider-key"],
)
def test_a_config_that_cannot_work_is_refused_unpaid_with_the_reason(job, config, reason):
    job.write(PASSING, **config)
    (job.workspace / "s.json").write_text('{"type": "text"}')
    outcome = job.run()
    assert_stopped_unpaid(job, outcome)
    assert reason in outcome.annotations("error")


def test_files_with_a_byte_order_mark_give_the_same_run_and_stay_as_they_were(job):
    prompt = {"id": "reply", "detection": "python_string", "path": "p.py", "variable": "PROMPT"}
    schema = {"structural": [{"type": "json_schema", "schema_path": "schema.json"}]}
    job.write(PASSING, prompts=[prompt | {"variables": ["q"]}], evaluators=schema)
    (job.workspace / "p.py").write_text('PROMPT = "{q}"\n')
    (job.workspace / "schema.json").write_text("{}")
    job.provider.script = lambda call: completion("{}")
    assert job.run().outputs["verdict"] == "pass"
    clean_hash = job.bundle["manifest"]["dataset_hash"]
    marked = {file: b"\xef\xbb\xbf" + file.read_bytes() for file in job.workspace.glob("[!.]*")}
    for file, content in marked.items():
        file.write_bytes(content)

    assert job.run().outputs["verdict"] == "pass"
    assert (len(job.hosted.bundles), job.bundle["manifest"]["dataset_hash"]) == (2, clean_hash)
    assert {file: file.read_bytes() for file in marked} == marked
