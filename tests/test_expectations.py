"""What `expected` means."""

import pytest

from evalshift_ci.project.expectations import read_expected
from evalshift_ci.project.files import Mistake
from harness.files import mistakes_of, project_of


def holds(written, answer):
    expectations, _ = read_expected(written)
    assert expectations
    return all(expectation.holds(answer) for expectation in expectations)


@pytest.mark.parametrize(
    ("written", "good", "bad"),
    [
        ("warranty", " Warranty\n", "warranty."),
        (7, "7", "70"),
        ({"equals": ["a", " B "]}, "b", "a b"),
        ({"equals": "Straße"}, "STRASSE", "strase"),
        ({"equals": "caf\u00e9"}, "CAFE\u0301", "cafe"),
        ({"contains": ["tent", "pole"]}, "A Pole for the TENT", "a tent"),
        ({"contains_any": ["tent", "pole"]}, "a Tent", "a peg"),
        ({"excludes": ["as an AI", "sorry"]}, "Gladly.", "As an ai, no."),
        ({"regex": r"\[HELP-\d+\]"}, "See [HELP-1].", "See [help-1]."),
        ({"regex": ["a", "b"]}, "ba", "a"),
        ({"excludes_regex": r"\d"}, "none", "1"),
        ([{"contains_any": ["a", "b"]}, {"contains_any": ["c", "d"]}], "a d", "a b"),
        ({"json": {}}, "[1]", "{"),
        ({"json": {}}, "null", "NaN"),
        ({"json": {}}, "```json\n{}\n```\n", "Here:\n```json\n{}\n```"),
        ({"json": {"a": 1}}, '```json {"a": 1}```', '{"b": {"a": 1}}'),
        ({"json": {"a": 1}}, '```\r\n{"a": 1.0, "b": 2}\r\n```', '{"a": "1"}'),
        ({"json": {"a": True}}, '{"a": true}', '{"a": 1}'),
        ({"json": {"a": 0}}, '{"a": 0}', '{"a": false}'),
        ({"json": {"a": None}}, '{"a": null}', "{}"),
        ({"json": {"a": "x"}}, '{"a": "x"}', '{"a": "X"}'),
        ({"json": [{"a": 1}, 2]}, '[{"a": 1, "b": 1}, 2]', '[2, {"a": 1}]'),
        ({"json": [1]}, "[1]", "[1, 2]"),
        pytest.param({"json": []}, "[]", "[" * 100_000, id="deep"),
    ],
)
def test_an_expectation_holds_for_one_answer_and_not_the_other(written, good, bad):
    assert (holds(written, good), holds(written, bad)) == (True, False)


def test_the_report_says_each_in_words():
    written = {
        "equals": ["a", "b"],
        "contains": ["c", "d"],
        "excludes_regex": r"\d",
        "rubric": "Is kind.",
    }
    expectations, _ = read_expected([written, {"json": {}}, {"json": {"é": 1}}])
    assert list(map(str, expectations)) == [
        'to be "a" or "b"',
        'to contain "c"',
        'to contain "d"',
        r"not to match \d",
        'to meet the rubric "Is kind."',
        "to be JSON",
        'to be JSON with {"é": 1}',
    ]


@pytest.mark.parametrize(
    ("written", "what", "fix"),
    [
        ({"contians": "a"}, "the key 'contians'", "Write contains."),
        ({"equal": "a"}, "the key 'equal'", "Write equals."),
        ({"regexp": "a"}, "the key 'regexp'", "Write regex."),
        ({"contains-any": "a"}, "the key 'contains-any'", "Write contains_any."),
        ({"Rubric": "a"}, "the key 'Rubric'", "Write rubric."),
        (["a", "b"], "a list, but not of maps", "equals: [a, b]"),
        ({"contains": ""}, "contains is empty", "Give it a text"),
        ({"excludes": []}, "excludes is empty", "Give it a text"),
        ({"equals": None}, "equals is empty", "Give it a text"),
        ({"json": None}, "json is empty", "json: {}"),
        ({"equals": {"a": 1}}, "neither a text nor a list", "use the key json"),
        ({"regex": "("}, "not a valid regex", "Correct the pattern."),
    ],
)
def test_what_would_check_nothing_is_a_mistake(written, what, fix):
    with pytest.raises(Mistake) as raised:
        read_expected(written)
    assert what in raised.value.what
    assert fix in raised.value.fix


def test_other_keys_are_reference_data():
    written = {"answer": "2", "reason": "sum", "context": [1]}
    assert read_expected(written) == ((), written)


def test_a_row_adds_to_the_defaults():
    defaults = {"expected": {"excludes": "sorry"}}
    suite = "- expected: {excludes: never}\n- inputs: {}"
    first, second = project_of({"s.yaml": suite}, defaults=defaults).examples
    assert list(map(str, first.expectations)) == [
        'not to contain "never"',
        'not to contain "sorry"',
    ]
    assert list(map(str, second.expectations)) == ['not to contain "sorry"']


JUDGE = {"llm_judge": [{"criterion_name": "a", "criterion_prompt": "b"}]}


@pytest.mark.parametrize(
    ("expected", "evaluators", "unchecked"),
    [
        ("{answer: 2}", {}, "answer"),
        ("{answer: 2, equals: 2}", {}, "answer"),
        ("{final_output: 2}", {}, ""),
        ("{answer: 2, rubric: Is right.}", {}, ""),
        ("{answer: 2}", JUDGE, ""),
        ("{answer: 2}", {"scorers": [{"name": "a", "command": "./check"}]}, ""),
    ],
)
def test_reference_data_needs_a_judge_or_a_scorer(expected, evaluators, unchecked):
    project = project_of({"s.yaml": f"- expected: {expected}"}, evaluators=evaluators)
    assert project.unchecked_key == unchecked


RUBRIC = {"s.yaml": "- {inputs: {q: a}, expected: {rubric: Is kind.}}"}


@pytest.mark.parametrize(
    ("defaults", "judge"),
    [
        ({"source_model": "a", "target_model": "b"}, "a"),
        ({"source_model": "a", "judge_model": "c"}, "c"),
    ],
)
def test_a_rubric_is_judged_by_the_judge_model_or_else_the_source(defaults, judge):
    (check,) = project_of(RUBRIC, defaults=defaults).checks
    assert (check.name, check.blocking, check.settings) == (
        "expected",
        True,
        {"judge_model": judge},
    )


def test_a_rubric_with_no_model_is_a_mistake():
    assert mistakes_of(RUBRIC, defaults={}, prompts=[{"id": "p", "command": "./ask"}]) == [
        "'evalshift.yaml' names no model that could judge a rubric. Set defaults.judge_model."
    ]
