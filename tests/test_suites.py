"""Several suites in one step, tool suites and monorepos, on the real CLI."""

import json
import shutil
from pathlib import Path

import pytest

from dev.stand_ins import projects
from dev.stand_ins.hosted import error
from dev.stand_ins.projects import examples
from dev.stand_ins.provider import refusal

THREE = {"first": examples(6, "one"), "middle": examples(8, "SHORT"), "last": examples(6, "three")}


@pytest.fixture
def three(job):
    projects.write_suites(job.workspace, THREE)
    return job


def test_three_suites_with_the_middle_one_failing(three):
    three.diff_says(2)
    outcome = three.run(suite_name="*")
    first, middle, last = outcome.results
    assert [(entry["suite"], entry["verdict"]) for entry in (first, middle, last)] == [
        ("first", "pass"),
        ("middle", "fail"),
        ("last", "pass"),
    ]
    outputs = outcome.outputs
    assert (outcome.code, outputs["conclusion"], outputs["verdict"]) == (1, "failure", "fail")
    assert (outputs["run_id"], outputs["run_url"]) == (middle["run_id"], middle["run_url"])
    assert outputs["regression_count"] == "6"
    assert float(outputs["cost_usd"]) == pytest.approx(20 * (0.002 + 0.00012))
    reports = [Path(line) for line in outputs["report_path"].splitlines()]
    assert [report.name for report in reports if report.is_file()] == ["report.html"] * 3
    assert len(three.hosted.seen("preflight")) == 3
    assert [b["manifest"]["suite_name"] for b in three.hosted.bundles.values()] == list(THREE)
    assert "middle (1 of 3 suites): the gate failed" in three.status["description"]
    assert "<details open><summary><code>middle</code>" in three.comment
    assert three.comment.count("<details><summary><code>") == 2


def test_a_list_runs_those_in_its_order(three):
    outcome = three.run(suite_name="last\r\nfirst, last,")
    assert [entry["suite"] for entry in outcome.results] == ["last", "first"]
    assert outcome.outputs["run_id"] == outcome.results[0]["run_id"]


def test_an_unknown_name_lists_what_exists_before_any_spend(three):
    outcome = three.run(suite_name="first, midle")
    assert "no suite named 'midle'\nIts suites are: first, middle, last." in outcome.annotations(
        "error"
    )
    assert (outcome.code, three.provider.calls) == (1, [])


def test_a_star_with_no_suites_is_an_error(job):
    assert "has no suites wired" in job.run(suite_name="*").annotations("error")


def test_a_broken_suite_does_not_stop_the_rest(three):
    (three.workspace / ".evalshift/suites/first/golden.jsonl").write_text("not json")
    results = three.run(suite_name="*").results
    assert [entry["verdict"] for entry in results] == ["error", "fail", "pass"]


@pytest.mark.parametrize(("route", "calls"), [("preflight", 0), ("POST /runs$", 12)])
def test_a_refusal_that_would_repeat_stops_the_rest(three, route, calls):
    three.hosted.override(route, error(402, "Quota"))
    outcome = three.run(suite_name="*")
    assert [entry["verdict"] for entry in outcome.results] == ["error"] * 3
    assert (len(three.provider.calls), len(three.hosted.seen("preflight"))) == (calls, 1)
    assert "Quota" in three.comment


def test_a_dead_provider_key_stops_the_rest(three):
    three.provider.script = lambda call: refusal("Incorrect API key provided", 401)
    assert three.run(suite_name="*", fail_on="never").code == 0
    assert len(three.provider.calls) == 12


def test_a_slice_of_one_suite_is_not_missed_in_the_others(job):
    suites = {"a": examples(6, tag="refunds"), "b": examples(6)}
    policy = projects.LOOSE_LATENCY | {"slices": {"refunds": {}}}
    projects.write_suites(job.workspace, suites, migration_policy=policy)
    assert job.run(suite_name="*", hosted="false").outputs["verdict"] == "pass"


def test_a_tool_suite_in_a_subfolder_runs_and_shows_the_calls_that_changed(job):
    job.use_case("subfolder-toolset")
    suite = job.workspace / "svc/.evalshift/suites/agent/golden.jsonl"
    row = json.loads(suite.read_text())
    projects.write_suite(
        suite, (row | {"id": f"{n}", "inputs": {"q": f"WRONG {n}"}} for n in range(6))
    )
    outcome = job.run(config="svc/evalshift.yaml", suite_name="agent", recheck="false")
    assert outcome.outputs["verdict"] == "fail"
    assert "**Why:** expected lookup: called refund" in job.comment
    assert "`evalshift-action --base main --config svc/evalshift.yaml" in job.comment
    assert '| lookup({"order": "A-1"}) | refund({"order": "A-1"}) |' in job.comment


def test_toolsets_at_the_root_still_serve_a_config_in_a_subfolder(job):
    job.use_case("subfolder-toolset")
    beside_config = job.workspace / "svc/.evalshift/toolsets"
    shutil.move(beside_config, job.workspace / ".evalshift/toolsets")
    beside_config.mkdir()
    job.run(config="svc/evalshift.yaml", suite_name="agent")
    assert [call.offers_tools for call in job.provider.calls] == [True, True]


def test_selecting_a_wired_suite_by_path_gets_a_warning(job):
    job.use_case("subfolder-toolset")
    outcome = job.run(config="svc/evalshift.yaml", suite="svc/.evalshift/suites/agent/golden.jsonl")
    assert "select it with suite-name: agent" in outcome.annotations("warning")
