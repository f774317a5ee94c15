import pytest

from dev.stand_ins.projects import MODELS
from dev.stand_ins.provider import by_keyword
from evalshift_ci.cli.responses import Store
from evalshift_ci.job.event import read_context
from evalshift_ci.job.inputs import read_inputs
from harness.environments import PIN
from harness.job import PASSING


def prefix(job, **options):
    return job.run("prepare", **options).outputs["responses-prefix"]


@pytest.fixture
def setup(world, tmp_path):
    """What every stored answer is keyed by, besides its request."""

    def of(version=PIN, **env):
        variables = world.job_environment(tmp_path, {}) | env
        return Store(read_context(variables, read_inputs(variables)), version, True).setup

    return of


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
def test_each_job_has_an_entry_of_its_own(job, env):
    assert prefix(job, env=env) not in (prefix(job), "")


def test_a_new_push_key_or_config_finds_the_same_entry(job, setup):
    env = {"GITHUB_RUN_ID": "101", "OPENAI_API_KEY": "rotated", "ACTIONS_RESULTS_URL": "new"}
    before = prefix(job), setup()
    job.github.head = "b" * 40
    job.write(PASSING, defaults=MODELS | {"target_model": "openai/gpt-4.1"})
    assert (prefix(job, env=env), setup(**env)) == before


@pytest.mark.parametrize(
    ("event", "ref", "saves_cli"),
    [
        ("push", "refs/heads/main", "true"),
        ("schedule", "refs/heads/main", "true"),
        ("workflow_dispatch", "refs/heads/main", "true"),
        ("push", "refs/tags/v1", "false"),
        ("merge_group", "refs/heads/gh-readonly-queue/main/pr-7", "false"),
        ("pull_request", "refs/heads/main", "false"),  # a pull request that was just merged
    ],
)
def test_no_response_is_saved_where_a_fork_could_read_it(job, event, ref, saves_cli):
    outputs = job.run("prepare", env={"GITHUB_EVENT_NAME": event, "GITHUB_REF": ref}).outputs
    assert (outputs["responses-prefix"], outputs["responses-key"]) == ("", "")
    assert outputs["may-save-cli"] == saves_cli


def test_a_pull_request_restores_the_cli_and_never_saves_it(job):
    outputs = job.run("prepare").outputs
    assert outputs["cli-prefix"].startswith(f"evalshift-cli-{PIN}-")
    assert outputs["may-save-cli"] == "false"


def test_the_cli_still_sees_the_users_home_except_for_its_cache(job, tmp_path):
    home, seen = tmp_path / "home", set()
    for file in (".aws/credentials", ".evalshift/cache.db"):
        (home / file).parent.mkdir(parents=True)
        (home / file).write_text("the user's")

    def look_at_its_home(call):
        (private,) = job.folder.glob("temp-0/evalshift-action/work-*/home")
        seen.add((private / ".aws/credentials").read_text())
        return by_keyword(call)

    job.provider.script = look_at_its_home
    assert job.run(env={"HOME": str(home)}).code == 0
    assert seen == {"the user's"}
    assert (home / ".evalshift/cache.db").read_text() == "the user's"
