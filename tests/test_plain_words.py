"""The report as a reviewer reads it."""

import os
import pty
import re
import subprocess
import sys

import pytest

from dev import ROOT
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import TARGET, completion
from harness.pull import ONE_MODEL
from harness.reading import unfolded_lines
from harness.scenes import REWORD, number

JARGON = r"structural\.|budget|score delta|effect size|same or better|over all scores"
STATISTICS = r"\bp [=<]|interval|sign test"


def test_a_green_says_what_improved_what_got_worse_and_what_changed(job, pull):
    def script(call):
        is_new, n = "please" in call.prompt, number(call)
        cites = n != 0 if is_new else n not in (1, 2)
        return completion(("Today." if is_new and n < 5 else "Soon.") + " [HELP-1]" * cites)

    job.provider.script = script
    pull.edit(examples(20), {}, REWORD)
    pull.run()
    title, reason, _, changed, *rest = unfolded_lines(job.comment)
    assert (title, changed[-15:]) == ("EvalShift regression check: ✅ passed", "prompt 'reply'.")
    assert reason == (
        "Reason: within the limits against the base: pass rate 90% → 95%; 2 of 20 examples got "
        "better, 1 worse; worse: question-00"
    )
    assert " ".join(rest[1].split()) == r"matches \[HELP-\d+\] 18 of 20 (90%) 19 of 20 (95%) 1 2"
    assert rest[2:6] == [
        "Worse: question-00",
        "Better: question-01, question-02",
        "5 of 20 answers changed.",
        "Example: question-00",
    ]


@pytest.mark.parametrize("private", ["true", "false"])
def test_answers_that_change_and_still_pass_get_one_sample(job, pull, private):
    job.provider.script = lambda call: completion(f"{call.prompt.split()[0]}-SAID [HELP-1]")
    pull.edit(examples(18), {}, REWORD)
    pull.run(repo_private=private)
    shown = unfolded_lines(job.comment)
    assert "18 of 18 answers changed." in shown
    assert ("One that changed: question-00" in shown) is (private == "true")
    assert job.comment.count("please-SAID") == (private == "true")


@pytest.mark.parametrize("defaults", [ONE_MODEL, MODELS], ids=["change", "migration"])
def test_a_red_has_no_jargon_and_folds_its_statistics(job, pull, defaults):
    def script(call):
        is_broken = call.model == TARGET if defaults == MODELS else "please" in call.prompt
        return completion("Today." + " [HELP-1]" * (not is_broken or number(call) >= 8))

    job.provider.script = script
    pull.edit(examples(20), {}, REWORD, defaults=defaults)
    assert pull.run()[0].outputs["verdict"] == "fail"
    assert re.findall(f"(?i){JARGON}", job.comment) == []
    assert re.findall(f"(?i){STATISTICS}", "\n".join(unfolded_lines(job.comment))) == []
    assert re.findall("(?i)tool|critical regressions", job.comment) == []


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(is_terminal):
    program = (
        "from evalshift_ci import runner\n"
        "runner.connect({}, in_terminal=True)\n"
        "with runner.progress('Asking', 2) as advance: advance(0.5); advance(1)"
    )
    reading, writing = pty.openpty() if is_terminal else os.pipe()
    subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT / "scripts", stderr=writing, check=True
    )
    shown = os.read(reading, 4096).decode()
    for end in (reading, writing):
        os.close(end)
    last = "Asking: 2 of 2 done, $1.0000 spent"
    assert shown.endswith(f"{'█' * 20} {last}\r\x1b[K" if is_terminal else f"{last}\n")
    assert ("░" in shown) is is_terminal
