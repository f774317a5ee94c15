"""Two steps of one job with the same inputs: only a retry replaces the other's result."""

import pytest

from harness.job import FAILING, PASSING
from loopback import projects
from loopback.act import workflow
from loopback.provider import Provider, by_keyword, completion, refusal
from support.board import parse_board

pytestmark = pytest.mark.needs("act")

NO_PYTHON = {"STAND_IN_PYTHON": "/nowhere"}


def two_steps(act, first_env=None, between="true", second_env=None, **inputs):
    step = act.step(cache="false", **inputs) | {"continue-on-error": True}
    first, second = step | {"env": first_env or {}}, step | {"id": "b", "env": second_env or {}}
    act.run(workflow([first, {"run": between}, second]))
    statuses = act.world.github.latest_statuses().values()
    assert "pending" not in [status["state"] for status in statuses]
    (comment,) = act.world.github.comments
    sections = parse_board(comment["body"]).sections.values()
    return [section.gate.verdict for section in sorted(sections, key=lambda section: section.stamp)]


def test_another_endpoint_does_not_hide_a_failure(act):
    projects.write_project(act.project, FAILING)
    with Provider() as healthy:
        healthy.script = lambda _: completion("a full answer")
        env = {"OPENAI_API_BASE": f"{healthy.url}/v1"}
        assert two_steps(act, second_env=env) == ["fail", "pass"]
    assert act.world.github.status()["state"] == "failure"
    assert "evalshift (variant 2)" in act.world.github.comments[0]["body"]


@pytest.mark.parametrize("file", ["evalshift.yaml", ".evalshift/suites/s/golden.jsonl"])
def test_a_file_swapped_between_them_does_not_hide_a_failure(act, file):
    projects.write_suites(act.project, {"s": FAILING})
    lenient = {"structural": [{"type": "length", "min_chars": 1}]}
    projects.write_suites(act.project / "other", {"s": PASSING}, evaluators=lenient)
    assert two_steps(act, between=f"cp other/{file} {file}", suite_name="s") == ["fail", "pass"]
    assert act.world.github.status()["state"] == "failure"


def test_a_step_that_never_began_is_a_variant_too(act):
    assert two_steps(act, NO_PYTHON) == ["error", "pass"]
    assert act.world.github.status()["state"] == "error"


def test_a_step_that_never_began_leaves_the_other_its_result(act):
    projects.write_project(act.project, FAILING)
    assert two_steps(act, second_env=NO_PYTHON) == ["fail", "error"]


def test_a_retry_replaces_the_result_even_with_another_key(act):
    back = act.project.with_name("back")
    provider = act.world.provider
    provider.script = lambda call: by_keyword(call) if back.exists() else refusal("No", 401)
    spare = {"OPENAI_API_KEY": "sk-loopback-spare-key"}
    assert two_steps(act, between=f"touch '{back}'", second_env=spare) == ["pass"]
    assert "error" in [status["state"] for status in act.world.github.statuses]
    assert act.world.github.status()["state"] == "success"


def test_a_variant_is_measured_and_not_replayed(act):
    act.run(workflow([act.step(), act.step() | {"id": "b", "env": {"ANY": "1"}}]), "push")
    assert len(act.world.provider.calls) == 32
