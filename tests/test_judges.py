"""What a judge is asked, how its reply is read, and what is left of a model's thinking."""

import json

import pytest

from evalshift_ci.compare import judges
from evalshift_ci.compare.asking import without_thinking
from harness.files import project_of

TEMPLATE = "{context_section}{criterion_prompt}|{output_a}|{output_b}"


def examples_of(rows):
    return project_of({"s.json": json.dumps(rows)}, "s.json").examples


def test_a_rubrics_judge_sees_the_question_the_reference_data_and_the_answer():
    row = {
        "inputs": {"policy": "返品" * 5000, "order": {"id": "荷物"}},
        "history": [{"role": "user", "content": "Grüß Gott"}],
        "expected": {"answer": "三十日", "equals": "hidden"},
    }
    question = judges.rubric_question(examples_of([row])[0], "Is {kind}.", "Gladly {x}.")
    for part in (
        "[user] Grüß Gott",
        f'policy: {"返品" * 5000}\norder: {{"id": "荷物"}}',
        '{"answer": "三十日"}',
        "Rubric: Is {kind}.",
        "Gladly {x}.",
    ):
        assert part in question
    assert "hidden" not in question


@pytest.mark.parametrize("step", [1, 2, 10])
def test_a_judge_that_favours_a_position_favours_no_side(step):
    swaps = 0
    for example in examples_of([{"inputs": {"q": f"item {n * step}"}} for n in range(100)]):
        first, second = (
            judges.pairwise_question(TEMPLATE, example, "c", ("old", "new"), ask) for ask in (0, 1)
        )
        assert first[1] is not second[1]
        assert first[0].endswith("c|new|old" if first[1] else "c|old|new")
        swaps += first[1]
    assert 35 < swaps < 65


@pytest.mark.parametrize(
    ("reply", "winner", "reason"),
    [
        ('{"winner": "A", "reason": "Kinder."}', "a", "Kinder."),
        ('```json\n{"reason": "Has {x}.", "Winner": " b "}\n```', "b", "Has {x}."),
        ('{"winner": "draw"}', "tie", ""),
        ('{"winner": "A", "reason": "x"} No. {"winner": "B", "reason": "y"}', "b", "y"),
        (r'{"winner": "B", "reason": "A says \"winner\": \"A\"."}', "b", 'A says "winner": "A".'),
        ('{"winner": "both"}', "", ""),
        ("A is better.", "", ""),
    ],
)
def test_the_last_verdict_of_the_pairwise_judge_counts(reply, winner, reason):
    assert (judges.winner(reply), judges.reason(reply)) == (winner, reason)


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        ('{"reason": "Fine.", "pass": true}', "true"),
        ('Well. {"pass": "False"}', "false"),
        ('{"pass": true} I take that back: {"pass": false}', "false"),
        (r'{"pass": false, "reason": "It says \"pass\": true."}', "false"),
        ('{"pass": "maybe"}', ""),
        ("It passes.", ""),
    ],
)
def test_the_last_verdict_on_a_rubric_counts(reply, passed):
    assert judges.passed(reply) == passed


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a\nb</think>\n\nYes", "Yes"),
        ("\n <think>a</think>Yes", "Yes"),
        ("<thinking>a</thinking> Yes", "Yes"),
        ("a, b</think>\nYes", "Yes"),
        ("<think>never closed", ""),
        (" Yes\n", " Yes\n"),
        ("Write <think>a</think> round it.", "Write <think>a</think> round it."),
    ],
)
def test_thinking_is_no_part_of_an_answer(text, answer):
    assert without_thinking(text) == answer
