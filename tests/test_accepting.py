"""`accept-label`."""

import pytest

from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import TARGET, completion, refusal
from harness.pull import obedient, prompt
from harness.scenes import BREAK

ROWS = examples(5)
LABEL = "accept-regression"
ALL_BROKE = "worse than the base: pass rate 100% → 0%; 5 of 5 examples broke"


@pytest.fixture
def red(job, pull):
    job.keep_responses()
    job.github.permissions = {"maintainer": "write"}
    pull.edit(ROWS, {}, BREAK)
    return pull


def label(pull, by="maintainer", name=LABEL, **inputs):
    pull.job.github.labels = [name]
    event = pull.job.world.pull_request()
    event |= {"action": "labeled", "label": {"name": name}, "sender": {"login": by}}
    return pull.run(event=event, **{"accept_label": LABEL} | inputs)


def verdict(pull, **options):
    return pull.run(accept_label=LABEL, **options)[0].outputs["verdict"]


def test_it_holds_for_that_commit_and_in_the_queue_but_not_for_the_next(job, red):
    assert verdict(red) == "fail"
    outcome, calls = label(red)
    assert (outcome.outputs["verdict"], job.status["state"], calls) == (
        "conditional_pass",
        "success",
        [],
    )
    assert outcome.results[0]["reason"].startswith(f"accepted by maintainer: {ALL_BROKE}")
    assert verdict(red) == "conditional_pass"

    def in_queue(number):
        group = {"head_sha": red.merge, "base_sha": red.base}
        group["head_ref"] = f"refs/heads/gh-readonly-queue/main/pr-{number}-{red.base}"
        return verdict(red, event={"merge_group": group}, env={"GITHUB_EVENT_NAME": "merge_group"})

    assert (in_queue(7), in_queue(8)) == ("conditional_pass", "fail")
    job.github.labels = []
    assert verdict(red) == "fail"
    job.github.labels = [LABEL]
    red.push()
    assert verdict(red) == "fail"


@pytest.mark.parametrize(
    "options",
    [{"by": "visitor"}, {"name": "other"}, {"accept_label": ""}, {"min_pass_rate": "0.5"}],
    ids=["no-write-access", "another-label", "off", "floor"],
)
def test_it_does_not_apply_with(red, options):
    assert label(red, **options)[0].outputs["verdict"] == "fail"


def test_it_covers_neither_an_error_nor_the_migration(job, red):
    job.provider.script = lambda _: refusal("No", 401)
    assert label(red)[0].outputs["verdict"] == "error"
    job.provider.script = lambda call: completion("No.") if call.model == TARGET else obedient(call)
    job.write(ROWS, defaults=MODELS, prompts=[prompt("please cite {q}")])
    red.push()
    outcome, _ = label(red)
    verdicts = {c["check"]: c["verdict"] for c in outcome.results[0]["comparisons"]}
    assert (outcome.code, verdicts) == (1, {"migration": "fail", "change": "conditional_pass"})
    assert (
        "a regression against the base was accepted by maintainer" in outcome.results[0]["reason"]
    )


@pytest.mark.parametrize(
    ("floor", "verdict", "start"),
    [
        ("", "conditional_pass", "accepted by maintainer: prompt 'new'"),
        ("0.5", "fail", "prompt 'new' has no base"),
    ],
)
def test_it_covers_the_default_floor_but_not_one_that_was_set(job, pull, floor, verdict, start):
    job.github.permissions = {"maintainer": "write"}
    pull.edit(ROWS, {}, {"prompts": [prompt("cite {q}"), prompt("{q}", "new")]})
    (result,) = label(pull, min_pass_rate=floor)[0].results
    assert (result["verdict"], result["reason"][: len(start)]) == (verdict, start)


def relabel(pull, action, by):
    pull.job.github.labels = [LABEL] * (action == "labeled")
    event = pull.job.world.pull_request()
    event |= {"action": action, "label": {"name": LABEL}, "sender": {"login": by}}
    return pull.run(event=event, accept_label=LABEL)[0]


def test_a_withdrawn_acceptance_is_not_revived_without_write_access(job, pull):
    job.github.permissions = {"maintainer": "write", "triager": "read"}
    pull.edit(ROWS, {}, BREAK)
    assert relabel(pull, "labeled", "maintainer").outputs["verdict"] == "conditional_pass"
    assert relabel(pull, "unlabeled", "maintainer").outputs["verdict"] == "fail"
    outcome = relabel(pull, "labeled", "triager")
    assert "accepts nothing" in outcome.log
    assert outcome.outputs["verdict"] == "fail"
