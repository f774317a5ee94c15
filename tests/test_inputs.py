import pytest

from dev.stand_ins import projects
from evalshift_ci.errors import Stop
from evalshift_ci.job.inputs import Inputs, check_ready_to_run, read_settings
from harness.job import PASSING
from harness.pull import prompt


@pytest.fixture
def uninstalled(job):
    """A job with no CLI, so that reaching the install would show."""
    job.cli_environment = None
    return job


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"token": ""}, "input 'token' is required"),
        ({"token": "", "hosted": ""}, "input 'token' is required"),
        ({"token": "es_abcd\nefgh"}, "input 'token' has a space, a line break"),
        (
            {"fail_on": "always"},
            "input 'fail-on' must be one of: never, regression, any-slice-regression, policy",
        ),
        ({"host": "api.evalshift.dev"}, "input 'host' must be an http(s) URL"),
        ({"host": "http://127.0.0.1:port"}, "input 'host' must be an http(s) URL"),
        ({"evalshift_version": "1.2.0 --pre"}, "must be one exact version"),
        ({"evalshift_version": "latest"}, "must be one exact version"),
        ({"suite": "golden.jsonl", "suite_name": "a"}, "mutually exclusive"),
        ({"evalshift_version": "0.13.1"}, "the pin is 0.13.1"),
        ({"suite_name": " , "}, "names no suite"),
        ({"suite": "gone.jsonl"}, "suite file 'gone.jsonl' does not exist"),
        ({"config": "gone.yaml"}, "config file 'gone.yaml' does not exist"),
        ({"max_error_rate": "5"}, "a number from 0 to 1"),
        ({"max_error_rate": "nan"}, "a number from 0 to 1"),
        ({"max_drop": "5"}, "a number from 0 to 1"),
        ({"min_pass_rate": "90%"}, "a number from 0 to 1"),
        ({"stall_minutes": "0"}, "input 'stall-minutes'"),
        ({"paths": "+a"}, "a glob that cannot be read"),
        ({"paths": "{src,eval}/**"}, "one glob per line"),
    ],
)
def test_a_bad_input_is_named(tmp_path, monkeypatch, inputs, message):
    projects.write_project(tmp_path, PASSING)
    monkeypatch.chdir(tmp_path)
    given = {name.replace("_", "-"): value for name, value in inputs.items()}
    with pytest.raises(Stop) as stop:
        check_ready_to_run(read_settings(Inputs({"token": "es_abcd"} | given)), "", str)
    assert message in stop.value.explanation


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"token": ""}, "input 'token' is required"), ({"max_drop": "5"}, "a number from 0 to 1")],
)
def test_a_bad_input_stops_the_job_before_the_install(uninstalled, inputs, message):
    outcome = uninstalled.run(**inputs)
    assert outcome.code == 1
    assert message in outcome.annotations("error")
    assert "Installing" not in outcome.log
    assert outcome.outputs["conclusion"] == "failure"
    assert uninstalled.status["state"] == "error"
    assert uninstalled.hosted.requests == []


@pytest.mark.parametrize(("cache", "trusts"), [("auto", False), ("", False), ("true", True)])
def test_only_cache_true_replays_a_program_on_the_runner(tmp_path, monkeypatch, cache, trusts):
    projects.write_project(tmp_path, PASSING)
    monkeypatch.chdir(tmp_path)
    assert read_settings(Inputs({"cache": cache})).trusts_local_endpoints is trusts


def test_a_fork_is_told_why_it_has_no_token(uninstalled):
    event = uninstalled.world.pull_request()
    event["pull_request"]["head"]["repo"] = {"full_name": "someone/agent"}
    error = uninstalled.run(token="", event=event).annotations("error")
    assert "no secrets to a pull request from a fork" in error
    assert "push it to a branch of this repository" in error


def test_dependabot_is_told_where_its_secrets_go(uninstalled):
    outcome = uninstalled.run(token="", env={"GITHUB_ACTOR": "dependabot[bot]"})
    assert "Secrets and variables > Dependabot" in outcome.annotations("error")


def test_an_odd_boolean_reads_as_false_with_a_warning(job):
    outcome = job.run(comment="ture", create_project=" YES ", require_policy="off")
    assert outcome.annotations("warning") == (
        "input 'comment' is 'ture', which reads as false; write true or false"
    )
    assert job.github.seen("comments") == []
    assert job.status["state"] == "success"


@pytest.mark.parametrize(
    ("host", "warns"),
    [("http://staging.invalid", True), ("https://staging.invalid", False), ("http://[::1]", False)],
)
def test_plain_http_beyond_loopback_gets_a_warning(uninstalled, host, warns):
    outcome = uninstalled.run("prepare", host=host)  # which never contacts the host
    assert ("plain http" in outcome.annotations("warning")) is warns


def test_both_tokens_are_masked_first(uninstalled):
    outcome = uninstalled.run("prepare", token="es_first_value", github_token="second_value")
    assert outcome.stdout.splitlines()[:2] == [
        "::add-mask::es_first_value",
        "::add-mask::second_value",
    ]


def test_branch_and_paths_reach_the_pushed_run_as_typed(job):
    projects.write_project(job.workspace / "my evals", PASSING)
    outcome = job.run(
        config="my evals/evalshift.yaml",
        suite="my evals/../my evals/golden.jsonl",
        branch="release/1.x",
        base_branch="a b&c",
        host=job.hosted.url + "/",
    )
    assert outcome.code == 0
    assert job.bundle["manifest"]["branch"] == "release/1.x"
    assert job.bundle["manifest"]["suite_path"] == "my evals/../my evals/golden.jsonl"
    assert job.hosted.seen("baseline")[0].query == {"branch": "a b&c"}


@pytest.mark.parametrize(("root_has_one", "used"), [(True, ""), (False, "svc/")])
def test_the_default_suite_is_at_the_root_or_else_beside_the_config(job, root_has_one, used):
    projects.write_project(job.workspace / "svc", PASSING)
    if not root_has_one:
        (job.workspace / "golden.jsonl").unlink()
    job.run(config="svc/evalshift.yaml")
    assert job.bundle["manifest"]["suite_path"] == f"{used}golden.jsonl"


@pytest.mark.git
def test_no_github_token_means_no_github_request(job, pull):
    pull.edit(PASSING, {}, {"prompts": [prompt("cite, please {q}")]})
    assert pull.run(github_token="", hosted="true")[0].outputs["verdict"] == "pass"
    assert job.github.requests == []


def test_with_neither_git_nor_a_token_the_base_is_out_of_reach_unless_it_is_not_wanted(job):
    error = job.run(github_token="").annotations("error")
    assert "no github-token to ask with" in error
    assert "compare-base: false" in error
    assert job.run(github_token="", compare_base="false").code == 0
