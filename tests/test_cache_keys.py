import pytest

from dev.stand_ins.projects import MODELS
from harness.job import PASSING


def prefix(job, **options):
    return job.run("prepare", **options).outputs["responses-prefix"]


@pytest.mark.parametrize(
    "change",
    [
        {"evalshift_version": "1.2.0"},
        {"env": {"OPENAI_BASE_URL": "http://127.0.0.1:1"}},
        {"env": {"ANTHROPIC_API_BASE": "http://127.0.0.1:1"}},
        {"env": {"AWS_BEDROCK_RUNTIME_ENDPOINT": "http://127.0.0.1:1"}},
        {"env": {"VERTEXAI_LOCATION": "elsewhere"}},
        {"env": {"EVALSHIFT_ACTION_MATRIX": '{"os": "other"}'}},
        {"env": {"GITHUB_JOB": "other"}},
    ],
    ids=str,
)
def test_these_start_cold(job, change):
    assert prefix(job, **change) not in (prefix(job), "")


def test_a_changed_config_starts_cold(job):
    before = prefix(job)
    job.write(PASSING, defaults=MODELS | {"target_model": "openai/gpt-4.1"})
    assert prefix(job) != before


def test_a_new_push_or_key_does_not(job):
    env = {"GITHUB_RUN_ID": "101", "OPENAI_API_KEY": "rotated", "ACTIONS_RESULTS_URL": "new"}
    before = prefix(job)
    job.github.head = "b" * 40
    assert prefix(job, env=env) == before


@pytest.mark.parametrize(
    ("event", "ref"),
    [
        ("push", "refs/heads/main"),
        ("schedule", "refs/heads/main"),
        ("merge_group", "refs/heads/gh-readonly-queue/main/pr-7"),
        ("pull_request", "refs/heads/main"),  # a pull request that was just merged
    ],
)
def test_nothing_is_saved_where_a_fork_could_read_it(job, event, ref):
    outputs = job.run("prepare", env={"GITHUB_EVENT_NAME": event, "GITHUB_REF": ref}).outputs
    assert (outputs["responses-prefix"], outputs["responses-key"]) == ("", "")


def test_the_cli_still_sees_the_users_home_except_for_its_cache(job, tmp_path):
    home = tmp_path / "home"
    for file in (".aws/credentials", ".evalshift/cache.db"):
        (home / file).parent.mkdir(parents=True)
        (home / file).write_text("the user's")
    started = job.start(env={"HOME": str(home)})
    assert started.finish().code == 0
    assert (
        started.temporary / "evalshift-action/home/.aws/credentials"
    ).read_text() == "the user's"
    assert (home / ".evalshift/cache.db").read_text() == "the user's"
