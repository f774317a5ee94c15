"""A project that the plain CLI accepts, with each kind of row, prompt and evaluator."""

import hashlib
import json
from pathlib import Path
from typing import Any

from dev.stand_ins import projects
from dev.stand_ins.provider import TARGET, Call, by_keyword, completion
from dev.stand_ins.server import Reply
from evalshift_ci.results import Suite

# A path is hashed as it was typed, so this one is not in its shortest form.
TEXT, AGENT, EDITED = Suite(path="./golden.jsonl"), Suite(name="agent"), Suite(name="edited")
JUDGE, WRITER = "gpt-4.1", "gpt-4.1-mini"
TOOLS = [
    {"name": name, "description": name, "input_schema": {"type": "object"}}
    for name in ("lookup", "refund")
]
_LOOKUP = {"tool_name": "lookup", "arguments": {"order": "A-1"}}
_HISTORY = [
    {"role": "system", "content": "Be {brief}."},
    {"role": "user", "content": "Where is it?"},
    {"role": "assistant", "tool_calls": [{"id": "a", "name": "lookup", "arguments": {}}]},
    {"role": "tool", "tool_call_id": "a", "content": "Shipped."},
]


def script(call: Call) -> Reply:
    """As `by_keyword`, with a judge who prefers the whole answer wherever it stands."""
    if call.model == JUDGE:
        whole, short = (call.prompt.find(text) for text in ("complete answer", "\nno\n"))
        winner = "tie" if -1 in (whole, short) else "A" if whole < short else "B"
        return completion(json.dumps({"winner": winner, "reason": "whole"}))
    if call.model == WRITER:
        return completion("No insight.")
    if call.model == TARGET and "DENY" in call.prompt:
        # The plain CLI retries any other error.
        return Reply({"error": {"message": "Not this one", "type": "authentication_error"}}, 401)
    return completion("no") if "BREAK" in call.prompt else by_keyword(call)


def _saved_toolset(folder: Path, tools: list[Any]) -> str:
    written = json.dumps(tools, sort_keys=True, separators=(",", ":"))
    name = hashlib.sha256(written.encode()).hexdigest()
    (toolsets := folder / ".evalshift" / "toolsets").mkdir(parents=True, exist_ok=True)
    (toolsets / f"{name}.json").write_text(json.dumps({"tools": tools}), encoding="utf-8")
    return f"sha256:{name}"


def _rows(kinds: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """A word in capitals trips the target. The ids are not in order."""
    return [
        {"id": kind, "inputs": {"q": f"<{kind}> {{é}}\n", "n": {"é": [1, True, None]}}, **fields}
        for kind, fields in kinds.items()
    ]


def _text_rows(folder: Path) -> list[dict[str, Any]]:
    settings = {"temperature": 0.7, "response_format": {"type": "json_object"}, "top_k": 3}
    kinds: dict[str, dict[str, Any]] = {
        "text": {"tags": ["a", "b"], "expected": {"final_output": "Yes."}},
        "history": {"history": _HISTORY, "conversation_id": "c", "turn_index": 2},
        "an empty history": {"history": []},
        "generation_config": {"generation_config": settings},
        "SHORT 1": {"tags": ["a"]},
        "SHORT 2": {"tags": ["a"]},
        "DENY": {},
    }
    kinds = {kind: {"tools": []} | fields for kind, fields in kinds.items()}
    return _rows(kinds | {"an empty toolset": {"toolset_ref": _saved_toolset(folder, [])}})


def _agent_rows(folder: Path) -> list[dict[str, Any]]:
    calling = {"tools": TOOLS, "expected_tools": [_LOOKUP]}
    rounds = {
        "expected_tool_rounds": [[_LOOKUP], [{"tool_name": "refund"}]],
        "tool_result_fixtures": [
            [{"tool_name": "lookup", "result": {"late": True}}],
            [{"tool_name": "refund", "error": "Declined."}],
        ],
    }
    return _rows(
        {
            "tools": calling | {"history": _HISTORY[:1], "expected_tool_count": 1},
            "WRONG": calling,
            "TRUNCATE": calling,
            "toolset_ref": {"toolset_ref": _saved_toolset(folder, TOOLS)},
            "several rounds": calling | rounds,
            "tool_choice": calling | {"generation_config": {"tool_choice": "required"}},
            "no tools": {"tools": []},
        }
    )


def write(folder: Path, has_invariants: bool, edited_word: str) -> None:
    """Only the suite EDITED differs from the base's, by `edited_word`."""
    judge = {"criterion_name": "tone", "criterion_prompt": "?", "judge_model": f"openai/{JUDGE}"}
    length = {"type": "length", "min_chars": 5}
    schema = {"type": "json_schema", "schema_path": "schema.json", "blocking": False}
    of_text = {
        "structural": [
            length,
            {"type": "regex", "pattern": "answer", "applies_to": ["typed"]},
            schema,
        ],
        "semantic": {"embedding_model": "openai/text-embedding-3-small"},
        "llm_judge": [judge],
    }
    rule = {"type": "forbidden", "id": "no-refund", "tools": ["refund"]}
    invariants = {"name": "rules", "rules": [rule], "applies_to": ["typed"]}
    of_tools = dict.fromkeys(of_text) | {
        "tool_selection": [{"name": "routing"}],
        "tool_arguments": [{"name": "alike"}, {"name": "right", "against": "expected"}],
        "tool_trace_structure": [{"name": "shape"}],
        **({"trace_invariants": [invariants]} if has_invariants else {}),
    }
    in_file = {"detection": "python_string", "path": "prompts.py", "variable": "P"}
    projects.write_project(
        folder,
        _text_rows(folder),
        prompts=[
            {"id": "typed", "detection": "manual", "content": " <manual> {q} {n}\n"},
            {"id": "in-file", "max_tokens": 77, **in_file},
        ],
        defaults=projects.MODELS
        | {"samples_per_example": 2, "cache": False, "insights_model": f"openai/{WRITER}"},
        evaluators=of_text,
        migration_policy={**projects.LOOSE_LATENCY, "slices": {"a": {}}},
        suites={
            AGENT.name: {"path": "./agent.jsonl", "evaluators": of_tools},
            EDITED.name: {
                "path": "edited.jsonl",
                "evaluators": dict.fromkeys(of_text) | {"structural": [length]},
            },
        },
    )
    projects.write_suite(folder / "agent.jsonl", _agent_rows(folder))
    edited = _rows({f"{edited_word} {n}": {"id": str(n), "tags": ["a"]} for n in range(5)})
    projects.write_suite(folder / "edited.jsonl", edited)
    source = 'P = "unused"\nP = """\n  <python_string> {{a}}\\t{q}\n"""\n'
    (folder / "prompts.py").write_text(source, encoding="utf-8")
    (folder / "schema.json").write_text('{"type": "object"}', encoding="utf-8")
