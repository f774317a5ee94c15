"""Suites, prompt files and schemas: what is read from them, and what is said of a wrong one."""

import json
from pathlib import Path

import pytest

from evalshift_ci.project import files
from evalshift_ci.project.files import Mistake, Workspace
from evalshift_ci.project.mistakes import as_error
from evalshift_ci.project.project import cli_config
from harness.files import CONFIG, mistakes_of, project_of

ROWS = [
    {"inputs": {"q": "Café?"}, "expected": "warranty"},
    {"id": "boots", "description": "Worn", "inputs": {"q": "b"}, "expected": [{"contains": "c"}]},
]
FORMS = {
    "s.yaml": """
- inputs: {q: Café?}
  expected: warranty  # short for equals
- {id: boots, description: Worn, inputs: {q: b}, expected: [contains: c]}
""",
    "s.json": json.dumps(ROWS, indent=2),
    "s.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "lines.yaml": "\n".join(map(json.dumps, ROWS)),
}


def assert_one_mistake(found, *parts):
    (said,) = found
    for part in parts:
        assert part in said


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_every_form_of_a_suite_gives_the_cli_the_same_rows(name, mark, line_end):
    project = project_of({name: mark + FORMS[name].replace("\n", line_end)}, name)
    assert [example.row for example in project.examples] == [
        {
            "id": "example-1",
            "inputs": {"q": "Café?"},
            "expected": {"equals": "warranty"},
            "tools": [],
        },
        {
            "id": "boots",
            "inputs": {"q": "b"},
            "expected": {"all": [{"contains": "c"}]},
            "tools": [],
        },
    ]
    assert [example.description for example in project.examples] == ["", "Worn"]


@pytest.mark.parametrize(
    ("row", "key", "value"),
    [
        ("expected: no", "expected", {"equals": "no"}),
        ("expected: 007", "expected", {"equals": "007"}),
        ("expected: null", "expected", None),
        ("expected: {excludes: [null, 1.10]}", "expected", {"excludes": ["null", "1.10"]}),
        ("expected: [contains: 12:30]", "expected", {"all": [{"contains": "12:30"}]}),
        ("expected: {<<: {equals: yes}}", "expected", {"equals": "yes"}),
        ("expected: {json: {no: yes, n: 7}}", "expected", {"json": {"no": True, "n": 7}}),
        ("expected: {json: [2024-03-01]}", "expected", {"json": ["2024-03-01"]}),
        ("id: 010", "id", "010"),
        ("id: null", "id", "example-1"),
        ("tags: [no, 2024]", "tags", ["no", "2024"]),
        (
            "inputs: {on: NO, zip: 01234, sha: 12e45}",
            "inputs",
            {"on": "NO", "zip": "01234", "sha": "12e45"},
        ),
        ("inputs: {a: [1, 2.5, true], b: }", "inputs", {"a": [1, 2.5, True], "b": None}),
        ("history: [{role: user, content: yes}]", "history", [{"role": "user", "content": "yes"}]),
        ("generation_config: {temperature: 1e-05}", "generation_config", {"temperature": 0.00001}),
    ],
)
def test_yaml_means_what_was_typed(row, key, value):
    (example,) = project_of({"s.yaml": f"- {row}"}).examples
    assert example.row[key] == value


def test_a_config_keeps_small_numbers_and_typed_words():
    config = """
prompts: [{id: p, content: '{q}', parameters: {temperature: 1e-05}}]
defaults: {max_cost_usd: 1e-05, expected: {excludes: [no]}}
"""
    project = project_of({"evalshift.yaml": config})
    assert project.prompts["p"].parameters == {"temperature": 0.00001}
    assert cli_config(project)["defaults"] == {"max_cost_usd": 0.00001}
    assert str(project.examples[0].expectations[1]) == 'not to contain "no"'


@pytest.mark.parametrize(
    "text",
    ["\ufeffproject: a/b\r\n", "'project' : \"a/b\"  #ours", "---\nproject:\n  a/b"],
    ids=["mark", "quotes", "folded"],
)
def test_the_config_is_read_as_yaml(text):
    assert project_of({"evalshift.yaml": text}).config.values.values == {"project": "a/b"}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a: [", "'evalshift.yaml', line 1: not valid YAML"),
        ("a: b".encode("utf-16"), "'evalshift.yaml' is not UTF-8"),
        ("# to do\n", "'evalshift.yaml' holds no settings"),
    ],
)
def test_an_unreadable_config_is_named(content, said):
    assert_one_mistake(mistakes_of({"evalshift.yaml": content}), said)


GOOD = "- {inputs: {q: 日本語😀}, expected: b}\n"
BOMB = "- &a0 [a, a]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
WRONG_SUITES = {
    "comma": ("s.yaml", GOOD + "- inputs: {q: Hello, there}", "line 2: between braces, a comma"),
    "hash": ("s.yaml", GOOD + "- inputs:\n    q: Order #12", "line 3: a # cuts a text short"),
    "colon": ("s.yaml", GOOD + "- expected: Note: this", "line 2: not valid YAML"),
    "braces": ("s.yaml", GOOD + "- expected: {{ q }}", "line 2: a key is not a text"),
    "documents": ("s.yaml", f"{GOOD}---\n{GOOD}", "expected a single document"),
    "yaml-repeat": ("s.yaml", "- expected: {regex: a, regex: b}", "repeats the key 'regex'"),
    "json-repeat": ("s.jsonl", '{"id": "a", "id": "b"}', "line 1: it repeats the key 'id'"),
    "map": ("s.yaml", "examples: []", "is not a list of examples. Start each example with a dash"),
    "text": ("s.yaml", GOOD + "- Where is it?", "line 2: this is not an example"),
    "same-id": (
        "s.yaml",
        2 * "- {id: a, inputs: {q: a}, expected: b}\n",
        "also that of 's.yaml', line 1",
    ),
    "typo": ("s.json", '[{"expected": {"contians": "a"}}]', "example 1: expected has the key"),
    "no-input": ("s.yaml", GOOD + "- expected: b", "line 2, prompt 'p': it needs the input 'q'"),
    "empty": ("s.yaml", "# to do", "'s.yaml' has no examples"),
    "missing": ("s.yaml", None, "'s.yaml' is missing"),
    "comma-in-json": ("s.json", "[\n{},\n]", "line 2: not valid JSON at column 3"),
    "joined-files": ("s.jsonl", json.dumps(ROWS[0]) + "\n\ufeff{}", "line 2: not valid JSON"),
    "object": ("s.json", '{\n  "examples": []\n}', "does not start as a list of examples does"),
    "csv": ("s.csv", "q,expected\na,b\n", "does not start as a list of examples does"),
    "latin-1": ("s.yaml", "- é".encode("latin-1"), "is not UTF-8 text. Save it as UTF-8."),
    "utf-16": ("s.yaml", "- a".encode("utf-16-le"), "is not UTF-8 text. Save it as UTF-8."),
    "lfs": ("s.yaml", "version https://git-lfs.github.com/spec/v1", "Give actions/checkout lfs"),
    "bomb": ("s.yaml", BOMB, "it expands past the limit"),
    "endless": ("s.yaml", "- &a [*a]", "it expands past the limit"),
    "deep-yaml": ("s.yaml", "[" * 102 + "]" * 102, "nested over the limit of 100 levels"),
    "deep-json": ("s.json", "[" * 102 + "]" * 102, "nested over the limit of 100 levels"),
    "deeper-json": (
        "s.jsonl",
        '{"a":' * 50_000 + "1" + "}" * 50_000,
        "line 1: nested over the limit of 100 levels",
    ),
    "deepest-json": ("s.json", "[" * 900_000, "nested over the limit of 100 levels"),
    "long-number": ("s.json", f"[{'9' * 5000}]", "a number is too long"),
    "many": ("s.jsonl", "{}\n" * (files.MAX_EXAMPLES + 1), "limit of 100,000 examples"),
    "many-in-yaml": ("s.yaml", "- {}\n" * 100_001, "line 100001: it is over the limit of 100,000"),
}


@pytest.mark.parametrize(("name", "content", "said"), WRONG_SUITES.values(), ids=WRONG_SUITES)
def test_a_wrong_suite_is_named_with_the_place_and_the_cause(name, content, said):
    assert_one_mistake(mistakes_of({name: content}, name), f"'{name}'", said)


@pytest.mark.parametrize(("name", "start"), [("s.yaml", "-"), ("s.json", "["), ("s.jsonl", "{a")])
def test_a_document_over_the_limit_is_not_parsed(name, start):
    content = start + "a" * files.MAX_DOCUMENT_BYTES
    assert_one_mistake(mistakes_of({name: content}, name), "is over the limit of 10 MB")


def test_a_file_over_the_limit_is_not_read(tmp_path):
    with open(tmp_path / "s.jsonl", "wb") as file:
        file.truncate(1200 << 20)
    with pytest.raises(Mistake, match="is over the limit of 100 MB"):
        Workspace().read(Path(file.name))


def test_many_mistakes_are_listed_up_to_ten():
    error = as_error([Mistake(f"wrong {number}", "Mend it.") for number in range(25)])
    lines = error.explanation.splitlines()
    assert lines[:3] == ["wrong 0", "Mend it.", "Also, wrong 1. Mend it."]
    assert lines[-2:] == ["Also, wrong 9. Mend it.", "And 15 more."]


def prompts(**entry):
    return [{"id": "p", **entry}]


def said_by(*turns):
    return [{"role": role, "content": text} for role, text in turns]


CHAT = said_by(("user", "Is it?"), ("assistant", "yes"), ("user", "{{q}}"))
FILLED = said_by(("user", "Is it?"), ("assistant", "yes"), ("user", "a"))
IN_YAML = """
- {role: user, content: Is it?}
- {role: assistant, content: yes}
- {role: user, content: "{{q}}"}
"""
PYTHON = 'P = "old"\nP += "er"\nP = ("new " "{q}")\ndef f():\n    P = 1\n'


@pytest.mark.parametrize(
    ("entry", "content", "messages"),
    [
        ({"path": "p.md"}, "\ufeffSay\r\n{q}\r\n", said_by(("user", "Say\na\n"))),
        ({"path": "p.json"}, json.dumps(CHAT), FILLED),
        ({"path": "p.json"}, json.dumps({"model": "m", "messages": CHAT}), FILLED),
        ({"path": "p.yaml"}, IN_YAML, FILLED),
        ({"path": "p.YML"}, f"messages:{IN_YAML}", FILLED),
        ({"path": "p.json"}, '{"ask": "{q}"}', said_by(("user", '{"ask": "a"}'))),
        ({"path": "p.py", "variable": "P"}, PYTHON, said_by(("user", "new a"))),
        ({"path": "p.txt", "system": "Be {q}."}, "x", said_by(("system", "Be a."), ("user", "x"))),
        (
            {"path": "p.txt", "system": {"path": "p.txt"}},
            "{q}\r\n",
            said_by(("system", "a\n"), ("user", "a\n")),
        ),
    ],
)
def test_a_prompt_file_is_a_text_or_a_chat(entry, content, messages):
    project = project_of({entry["path"]: content}, prompts=prompts(**entry))
    assert project.prompts["p"].fill({"q": "a"}) == messages


IN_PYTHON = {"path": "p.py", "variable": "P"}


@pytest.mark.parametrize(
    ("entry", "content", "said"),
    [
        ({}, None, "it needs a text under content, or a path, or a command"),
        ({"path": "p.txt", "content": "a"}, "a", "Give one of them."),
        ({"path": "p.txt"}, None, "'p.txt' is missing. Paths in the config start from"),
        ({"path": "p.txt"}, " \n", "'p.txt' is empty"),
        ({"content": "a", "system": "prompts/rules.md"}, None, "system is the name of a file"),
        ({"content": "a", "system": {"file": "a"}}, None, "system is not a text or a path"),
        ({"path": "p.json"}, '[{"role": "User"}]', "'p.json', message 1: it has no known role"),
        ({"path": "p.yaml"}, "- {role: user, content: {a: b}}", "message 1: its content is not"),
        ({"path": "p.yaml"}, "- {role: system, content: a}", "has no message from the user"),
        ({"path": "p.py"}, 'P = "a"', "Name its string, as in variable: PROMPT."),
        (IN_PYTHON, 'P = "a"\nP += "b"', "'p.py', line 2: P is extended with +="),
        (IN_PYTHON, 'P = "a"\nif x:\n    P += "b"', "line 2: P is built by code"),
        (IN_PYTHON, 'P = f"{a}"', "line 1: P is built by code"),
        (IN_PYTHON, 'Q = "a"', "'p.py' does not set P"),
        (IN_PYTHON, "\nP = (", "'p.py', line 2: not valid Python"),
        ({"content": "a", "parameters": [1]}, None, "parameters is not a map"),
    ],
)
def test_a_wrong_prompt_is_named_with_the_cause(entry, content, said):
    found = mistakes_of({entry.get("path", ""): content}, prompts=prompts(**entry))
    assert_one_mistake(found, "prompt 'p': ", said)


@pytest.mark.parametrize(
    "name",
    [
        "model",
        "messages",
        "stream",
        "api_base",
        "base_url",
        "api_key",
        "extra_headers",
        "mock_response",
        "timeout",
        "num_retries",
        "additional_drop_params",
        "deployment_id",
        "custom_llm_provider",
    ],
)
def test_a_parameter_cannot_steer_litellm(name):
    for parameters in ({name: "a"}, {"extra_body": {name: "a"}}):
        found = mistakes_of(prompts=prompts(content="a", parameters=parameters))
        assert_one_mistake(found, f"'{name}' cannot be set under parameters")


def test_a_prompt_that_ignores_the_inputs_is_a_mistake():
    suite = {"s.yaml": "- {inputs: {q: a}, expected: a}\n- {inputs: {q: b}}"}
    found = mistakes_of(suite, prompts=prompts(content="Ticket: {{question}}"))
    assert_one_mistake(found, "would send one and the same request", "The examples have {q}.")


def test_a_suite_runs_only_its_own_prompts():
    config = {"prompts": [*CONFIG["prompts"], {"id": "other", "content": "{x}"}]}
    chosen, unknown = ({"a": {"path": "s.yaml", "prompts": [name]}} for name in ("p", "q"))
    assert mistakes_of(suite="a", suites=chosen, **config) == []
    found = mistakes_of(suite="a", suites=unknown, **config)
    assert_one_mistake(found, "suites.a.prompts is not a list", "The prompts are: p, other.")


def test_a_plain_config_reaches_the_cli_as_it_is():
    config = {
        "prompts": prompts(detection="python_string", **IN_PYTHON),
        "defaults": {"source_model": "a", "target_model": "b"},
        "suites": {"a": {"path": "s.yaml"}},
        "later": {"key": 1},
    }
    assert cli_config(project_of({"p.py": PYTHON}, **config)) == config


@pytest.mark.parametrize(
    ("config", "section"),
    [
        ({"prompts": prompts(content="a", later=1)}, "prompts"),
        ({"defaults": {"source_model": "a", "later": 1}}, "defaults"),
        ({"evaluators": {"llm_judge": [{"criterion_name": "a", "later": 1}]}}, "llm_judge"),
    ],
)
def test_a_key_that_only_a_later_cli_knows_is_not_ignored(config, section):
    assert_one_mistake(mistakes_of(**config), f"would ignore the key 'later' under {section}")


SCHEMA = {"properties": {"schema": {"$ref": "#/$defs/a~1b"}}, "$defs": {"a/b": {"type": "string"}}}
FITS = {"structural": [{"type": "json_schema", "schema_path": "schema.json"}]}


@pytest.mark.parametrize(
    "written",
    [
        SCHEMA,
        {"name": "reply", "strict": True, "schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}},
        {"name": "reply", "parameters": SCHEMA},
    ],
)
def test_a_schema_is_taken_out_of_its_wrapper(written):
    _, check = project_of({"schema.json": json.dumps(written)}, evaluators=FITS).checks
    assert check.settings["schema"] == SCHEMA


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "'schema.json' is missing"),
        ('{"type": "object",}', "'schema.json', line 1: not valid JSON"),
        ('{"items": {"$ref": "#/$defs/a"}}', "has a $ref to #/$defs/a, which is not in it"),
        ('{"items": {"$ref": "other.json"}}', "has a $ref to other.json, which is not in it"),
    ],
)
def test_a_schema_that_cannot_be_used_is_a_mistake(content, said):
    assert_one_mistake(mistakes_of({"schema.json": content}, evaluators=FITS), said)


@pytest.mark.parametrize(
    ("evaluators", "said"),
    [
        ({"structural": [{"type": "regex", "pattern": "("}]}, "the pattern is not a valid regex"),
        ({"agent_trace": [{"name": "a"}]}, "it needs imported traces"),
        (
            {"structural": [{"type": "length", "applies_to": ["p", "gone"]}]},
            "has 'gone', which matches no prompt. Correct or remove it. The prompts are: p.",
        ),
    ],
)
def test_an_evaluator_that_cannot_work_is_a_mistake(evaluators, said):
    assert_one_mistake(mistakes_of(evaluators=evaluators), said)


def test_a_suite_that_checks_nothing_is_a_mistake():
    found = mistakes_of({"s.yaml": "- {inputs: {q: a}, expected: {answer: b}}"})
    assert_one_mistake(found, "nothing would be scored", "expected: {equals: ...}")


def test_filling_stops_after_ten_examples_that_do_not_fit():
    (said,) = mistakes_of({"s.yaml": "- {inputs: {other: a}, expected: b}\n" * 30})
    assert said.startswith(
        "'s.yaml', line 1 and at least 9 more examples, prompt 'p': it needs the input 'q'."
    )
