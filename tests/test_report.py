"""What the comment says, that it fits, and that other people's text stays text."""

import html
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dev.stand_ins.projects import examples
from evalshift_action import job_gate
from evalshift_ci.errors import Incomplete
from evalshift_ci.remote.comments import key, read_comment
from evalshift_ci.render import comment as comments
from evalshift_ci.render import figures, markdown
from evalshift_ci.render.comment import COMMENT_LIMIT, MARKER
from evalshift_ci.render.job_report import job_report
from evalshift_ci.results import (
    CALL_BUDGETS,
    Attempt,
    BlockingRegression,
    Budget,
    Change,
    CheckRow,
    Comparison,
    Decision,
    Diff,
    Evidence,
    Findings,
    Gate,
    JobResult,
    Purpose,
    Suite,
    SuiteResult,
    Tally,
    Usage,
    Verdict,
)
from evalshift_ci.rule import Group, History, Options, Scope, rulings
from evalshift_ci.scores import Check, Kind, Note, Passing
from harness.job import FAILING
from harness.judging import settings_of
from harness.reading import job_rows
from harness.reading import rendered as as_github_renders


def test_the_first_three_lines_give_the_verdict_the_reason_and_the_commit(job):
    job.write(FAILING)
    outcome = job.run()
    marker, *first = job.comment.splitlines()[:4]
    assert marker == MARKER
    assert first[0] == "## EvalShift regression check: ❌ failed"
    assert first[1].startswith("**Reason:** the gate failed: ")
    assert first[2] == "**Commit:** `1a2b3c4`"
    assert re.sub(r"(?m)^<!--.*\n", "", job.comment).split() == outcome.summary.split()


def test_the_five_worst_examples_and_the_runs_facts(job):
    job.write(FAILING)
    job.run()
    assert job.comment.count("**Example:** `short-") == 5
    assert "**Input:** SHORT 0" in job.comment
    assert "| Here is an ordinary, complete answer. | no |" in job.comment
    assert (
        "| A good answer | Source, `openai/gpt-4o` | Target, `openai/gpt-4o-mini` |" in job.comment
    )
    assert "$0.0170 spent on 16 live calls; 0 answers replayed" in job.comment
    assert job.comment.count("**Why:** it has 2 characters, and a good answer has at least 5") == 5
    assert "**Reproduce:** `evalshift-action --base main" in job.comment


@pytest.mark.parametrize(
    ("private", "show", "shown"),
    [
        ("true", "auto", True),
        ("false", "auto", False),
        ("", "auto", False),
        ("false", "true", True),
        ("true", "false", False),
    ],
)
def test_show_examples(private, show, shown):
    assert settings_of(repo_private=private, show_examples=show).show_examples is shown


@pytest.mark.parametrize("shown", [True, False])
def test_only_a_private_repository_gets_the_examples_text(job, shown):
    job.write(FAILING)
    outcome = job.run(repo_private=str(shown))
    for text in (job.comment, outcome.summary):
        assert "`short-00`" in text
        assert ("SHORT 0" in text, "ordinary" in text) == (shown, shown)


def test_a_public_repository_gets_no_error_text(job):
    job.write(examples(2, "REFUSE"))
    outcome = job.run(repo_private="false")
    assert "the provider refused the request" in job.comment
    for text in (job.comment, outcome.summary, outcome.log, str(outcome.outputs)):
        assert "this request was refused" not in text


def test_hosted_tables_put_failures_first_and_say_what_they_leave_out(job):
    def budget(name, passed, **more):
        return {"name": name, "observed": 0.123456, "allowed": 0.1, "passed": passed, **more}

    budgets = [budget("held", True)] + [budget(f"b{n}", False) for n in range(14)]
    blocking = [{"prompt_id": "a|b", "severity": "high", "delta_avg_score": -0.31234}] * 12
    job.policy_says("fail", budgets=budgets, blocking_regressions=blocking)
    job.diff_says(4, [("up", 0.5), *((f"s{n}", -n / 100) for n in range(1, 8))])
    job.run()
    assert "| b0 | overall | 0.1235 | 0.1 | fail |" in job.comment
    assert "3 more limits not shown, 2 of them failing — see the hosted run." in job.comment
    assert job.comment.count(r"| a\|b |  |  | high | -0.3123 |") == 10
    assert "2 more blocking regressions not shown — see the hosted run." in job.comment
    assert "**Pass-rate movement:** -20 pts" in job.comment
    assert re.findall(r"\| (\w+) \| -\d pts", job.comment) == ["s7", "s6", "s5", "s4", "s3"]


def test_no_budgets_means_no_table_and_no_slices_means_one_row(job):
    job.policy_says("inconclusive", budgets=[])
    job.diff_says(0)
    job.run()
    assert "The migration's limits" not in job.comment
    assert "| No regressed slices | 0 pts |" in job.comment


RATE = Budget("max_overall_regression_rate", "overall", 0.0, 0.05, True, True, None, 9)


@pytest.mark.parametrize(
    ("changes", "observed", "result"),
    [
        ({}, "0%", "pass"),
        ({"denominator": 0}, "n/a", "not measured"),
        ({"denominator": None, "conclusive": False}, "n/a", "not measured"),
        ({"passed": False, "observed": 0.0504}, "5.04%", "fail"),
        ({"passed": False, "observed": 0.2, "conclusive": False}, "20%", "fail (not confident)"),
        ({"passed": None, "observed": None}, "n/a", "unknown"),
        ({"name": "max_critical_regressions", "observed": 2.0}, "2", "pass"),
    ],
)
def test_budgets_read_as_a_person_says_them(changes, observed, result):
    budget = replace(RATE, **changes)
    assert (figures.observed(budget), figures.budget_result(budget)) == (observed, result)


def result_saying(text, name="suite", fails=True, url="https://x.test/run", broke=True):
    """A result with `text` in every place that a model, a suite or a server can fill."""
    budget = Budget(text, text, 0.5, 0.1, False, True, (0.2, 0.7), 9)
    blocking = BlockingRegression(text, text, text, text, -1.0)
    differs = figures.cleared(budget)
    decision = Decision(text, text, text, (text,), (budget,), (blocking,), differs)
    note, tally = Note(text, text), Tally(text, 1, 2, text)
    check = Check(text, text, Kind.PASS_FAIL)
    evidence = Evidence(text, text, note, text, text, text, is_new_question=True)
    group = Group(check, 9, 0.05, [History([-1] * 8)], Scope.SLICE, text, text)
    comparison = Comparison(
        Purpose.CHANGE,
        (text, f"{text}2"),
        compared=9,
        **dict.fromkeys(("worse", "better", "by_chance", "failing"), (text,)),
        rows=tuple(CheckRow(text + p, check, 9, Passing(9, 1, 9), 8) for p in "ab"),
        rulings=tuple(rulings([group], Options())),
        tallies=(tally,),
        evidence=(evidence,) * 5,
        usage=dict.fromkeys(CALL_BUDGETS, Usage(1, 2, True)),
    )
    others = [replace(comparison, purpose=it, models=(text, text)) for it in list(Purpose)[1:]]
    edit = Note(text, "\n".join(f"+ {line}" for line in text.splitlines()))
    findings = Findings(
        Suite(name),
        command=text,
        change=Change(text, (edit,), (note,), (note,), (note,), (note,), (text,)),
        comparisons=(comparison, *others),
        calls=(tally,),
        warnings=(text,),
        accepted_by=text,
        run_url=url,
        run_id="id",
        diff=Diff(url, 1, -0.1, ((text, -0.5),), True),
        decision=decision,
        policy_error=text,
        problem=Incomplete(text, text, text) if broke else None,
    )
    gate = Gate(Verdict.FAIL if fails else Verdict.PASS, fails, text, fix=text)
    return SuiteResult(findings, gate, (gate, *[None] * len(others)))


def of_the_migration(result):
    findings = result.findings
    alone = replace(findings, change=None, comparisons=(findings.recorded,))
    return SuiteResult(alone, result.gate, (result.gate,))


def comment_for(*jobs, label="job", show_text=True):
    rows = [
        JobResult(f"job {n}", f"{label} {n}", 7, Attempt(1, 1), job_gate(results), "https://x.test")
        for n, results in enumerate(jobs)
    ]
    one_of_each = {row.gate.blocks: row for row in rows}
    rooms = {blocks: comments.room_for(row, rows) for blocks, row in one_of_each.items()}
    reports = {
        key(row): job_report(results, show_text, rooms[row.gate.blocks])
        for row, results in zip(rows, jobs, strict=True)
    }
    head = comments.headline(rows[0].gate, "a" * 40)
    return comments.write_comment(head, "a" * 40, rows[0], rows, reports)


def structure(rendered):
    return [tag for tag in re.findall(r"<(/?[\w!-]+)", rendered) if tag != "br"]


PIECES = [
    *"\n\r\t |`\\*_~[]()<>&#@!:-=+$'\"\u2028\x00\ud800",
    *("\n\n", "    ", "```", "\\|", "@someone", "@org/team", "#12", "GH-12", "a/b#12", "&#64;a"),
    *("![i](https://x.test/i.png)", "https://x.test", "www.x.test", "a@x.test", ":shipit:"),
    *(
        "<img src=x>",
        "</details>",
        "<!--",
        "-->",
        MARKER,
        "\n<!-- evalshift:end -->\n",
        "\n# ",
        "[^1]",
    ),
    *("word", "é", "😀"),
]
hostile = st.lists(st.sampled_from(PIECES), max_size=10).map(lambda parts: f"x{''.join(parts)}x")


def comment_saying(text, show_text):
    one = result_saying(text, text, url=f"https://x.test/{text}")
    passed, failed = (result_saying(text, text, fails, broke=False) for fails in (False, True))
    return comment_for([one, passed], [failed], label=text, show_text=show_text)


@given(hostile, st.booleans())
def test_foreign_text_changes_no_structure_and_links_to_nothing(text, show_text):
    comment = comment_saying(text, show_text)
    rendered = as_github_renders(comment)
    assert structure(rendered) == structure(as_github_renders(comment_saying("plain", show_text)))
    prose = html.unescape(re.sub(r"(?s)<code[ >].*?</code>|<[^>]*>", " ", rendered))
    assert not re.search(r"@\w|#\d|GH-\d|:\w+:|://|www\.", prose)
    assert comment.count(MARKER) == 1
    assert len(read_comment(comment).reports) == 2


@given(st.text(st.sampled_from([p for p in PIECES if len(p) == 1 and p.isprintable()])))
def test_inert_text_still_reads_as_it_was_written(text):
    rendered = as_github_renders(f"x {markdown.inert(text)} x")
    shown = html.unescape(re.sub("</?p>", "", rendered)).replace("\u2060", "")
    assert shown.split() == ["x", *text.split(), "x"]


@pytest.mark.parametrize("unit", ["a", "😀", "<&|"])
@pytest.mark.parametrize(("suites", "length"), [(1, 100_000), (3, 100_000), (200, 5_000)])
def test_huge_outputs_and_200_suites_fit_and_keep_every_verdict(unit, suites, length):
    text = unit * (length // len(unit))
    results = [result_saying(text, f"suite-{n:03}", fails=n % 2 == 0) for n in range(suites)]
    comment = comment_for(results)
    assert len(comment) <= COMMENT_LIMIT
    assert "left out" in comment
    # With four-byte text in every place of all three checks, one suite's details outgrow a comment.
    assert "### The migration's limits" in comment_for(list(map(of_the_migration, results)))
    if suites > 1:
        for n in range(suites):
            line = next(line for line in comment.splitlines() if f"`suite-{n:03}`" in line)
            assert ("❌ failed" if n % 2 == 0 else "✅ passed") in line


@pytest.mark.parametrize("jobs", [8, 256])
def test_many_large_sections_fit_and_failures_keep_their_place(jobs):
    results = [[result_saying("word " * 500, fails=n == 5)] for n in range(jobs)]
    comment = comment_for(*results)
    assert len(comment) <= COMMENT_LIMIT
    rows = job_rows(comment)
    assert (len(rows), next(iter(rows.items()))) == (jobs, ("job 5", "failed"))
    assert "word word" in comment
