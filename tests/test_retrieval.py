"""The application in examples/retrieval, with the default shallow checkout."""

import shutil

import pytest

from dev import ROOT
from dev.stand_ins.act import workflow
from dev.stand_ins.repository import Repository
from harness.applications import judged
from harness.reading import unfolded_lines
from harness.scratch import replace_in

EXAMPLE = ROOT / "examples" / "retrieval"
RANKING = "math.fsum(weight(word) for word in words(question) & words(article))"


@pytest.mark.needs("act")
def test_a_change_to_the_ranking_is_red_with_the_examples_that_broke(act, tmp_path):
    github, repository = act.world.github, Repository(tmp_path / "origin")
    files = shutil.copytree(EXAMPLE, tmp_path / "files")
    repository.commit(files)
    replace_in(files / "search.py", RANKING, "len(words(question) & words(article))")
    github.head, github.base = repository.commit(files, "feature"), tmp_path / "nothing"
    repository.check_out(merge := repository.merge("feature"), act.project)

    step = act.step(hosted="false", token="", cache="auto", paths="auto")
    github.files = [{"filename": "search.py"}]
    done = act.run(workflow([step]), SHA_REF=merge)
    assert done.returncode == 1, done.stdout
    (comment,) = github.comments
    shown = "\n".join(unfolded_lines(comment["body"]))
    assert "pass rate 100% → 75%; 3 of 12 examples broke, and broke again each time" in shown
    assert "Worse: norway, boots, warranty" in shown
    assert act.world.provider.calls == []


@pytest.mark.git
def test_a_refactoring_is_green(job, pull):
    shutil.copytree(EXAMPLE, job.workspace, dirs_exist_ok=True)
    pull.set_base()
    refactored = "math.fsum(map(weight, words(question) & words(article)))"
    replace_in(job.workspace / "search.py", RANKING, refactored)
    pull.push()
    assert judged(pull.run()[0]) == (
        0,
        "pass",
        "within the limits against the base: pass rate 100% → 100%; 0 of 12 examples got worse, "
        "0 better",
    )
