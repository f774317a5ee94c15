"""Which stored answers a job finds, and what it may save."""

import pytest

from evalshift_ci.compare.store import Store, key_prefix
from evalshift_ci.job.event import read_context
from evalshift_ci.job.inputs import read_inputs
from harness.environments import PIN


@pytest.fixture
def context(world, tmp_path):
    def of(**env):
        variables = world.job_environment(tmp_path, {}) | env
        return read_context(variables, read_inputs(variables))

    return of


@pytest.fixture
def setup(context, tmp_path):
    """What every stored answer is keyed by, besides its request."""
    return lambda version=PIN, **env: Store(context(**env), version, True, tmp_path).setup


@pytest.mark.parametrize(
    "change",
    [
        {"version": "1.2.0"},
        {"OPENAI_BASE_URL": "http://127.0.0.1:1"},
        {"ANTHROPIC_API_BASE": "http://127.0.0.1:1"},
        {"AWS_BEDROCK_RUNTIME_ENDPOINT": "http://127.0.0.1:1"},
        {"VERTEXAI_LOCATION": "elsewhere"},
    ],
    ids=str,
)
def test_these_replay_nothing(setup, change):
    assert setup(**change) != setup()


@pytest.mark.parametrize(
    "env", [{"EVALSHIFT_ACTION_MATRIX": '{"os": "other"}'}, {"GITHUB_JOB": "other"}], ids=str
)
def test_each_job_has_an_entry_of_its_own(context, env):
    assert key_prefix(context(**env)) != key_prefix(context())


def test_a_new_push_or_key_finds_the_same_entry(world, context, setup):
    env = {"GITHUB_RUN_ID": "101", "OPENAI_API_KEY": "rotated", "ACTIONS_RESULTS_URL": "new"}
    before = key_prefix(context()), setup()
    world.github.head = "b" * 40
    assert (key_prefix(context(**env)), setup(**env)) == before


@pytest.mark.parametrize(
    ("event", "ref", "saves_cli"),
    [
        ("push", "refs/heads/main", True),
        ("schedule", "refs/heads/main", True),
        ("workflow_dispatch", "refs/heads/main", True),
        ("push", "refs/tags/v1", False),
        ("merge_group", "refs/heads/gh-readonly-queue/main/pr-7", False),
        ("pull_request", "refs/heads/main", False),  # a pull request that was just merged
    ],
)
def test_no_response_is_saved_where_a_fork_could_read_it(context, event, ref, saves_cli):
    found = context(GITHUB_EVENT_NAME=event, GITHUB_REF=ref)
    assert (found.keeps_responses, found.may_save_cli) == (False, saves_cli)


def test_a_push_saves_the_cli_and_no_responses(job):
    env = {"GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/heads/main"}
    outputs = job.run("prepare", env=env).outputs
    assert (outputs["responses-prefix"], outputs["responses-key"]) == ("", "")
    assert outputs["may-save-cli"] == "true"


def test_a_pull_request_saves_its_responses_and_never_the_cli(job, context):
    outputs = job.run("prepare").outputs
    assert outputs["cli-prefix"].startswith(f"evalshift-cli-{PIN}-")
    assert outputs["responses-prefix"] == key_prefix(context())
    assert outputs["responses-key"].startswith(outputs["responses-prefix"])
    assert outputs["may-save-cli"] == "false"


def test_the_users_own_cache_of_the_cli_is_left_alone(job, tmp_path):
    cache = tmp_path / "home" / ".evalshift" / "cache.db"
    cache.parent.mkdir(parents=True)
    cache.write_text("the user's")
    assert job.run(env={"HOME": str(tmp_path / "home")}).outputs["verdict"] == "pass"
    assert (list(cache.parent.iterdir()), cache.read_text()) == ([cache], "the user's")
