"""The worst examples of a comparison, each with the rule that it broke."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from evalshift_ci.cli.asking import Answer
from evalshift_ci.cli.libraries import schema_fault
from evalshift_ci.compare import scores
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.scores import Scored
from evalshift_ci.fields import Fields
from evalshift_ci.job.project import Evaluator, Row
from evalshift_ci.redaction import redact
from evalshift_ci.results import Example, Fault, Note

WORST_EXAMPLES = 5


def worst_examples(bench: Bench, scored: Scored, failing: bool = False) -> tuple[Example, ...]:
    """Those that got worse. With `failing`, also those that both sides fail."""

    def counts(row: Row) -> bool:
        breaks_a_rule = row["kind"] == scores.INVARIANTS or (failing and scores.is_absolute(row))
        falls_short = breaks_a_rule and row["target_score"] < 1 and row["error"] is None
        return falls_short or scores.direction(row) < 0

    def rank(row: Row) -> tuple[bool, bool, float]:
        return not row["blocking"], scores.is_likeness(row), row["delta"]

    ranked = scores.by_place(sorted(filter(counts, scored.rows), key=rank))
    worst = {place: rows[0] for place, rows in list(ranked.items())[:WORST_EXAMPLES]}
    samples = defaultdict(list)
    for pair in scored.pairs:
        if pair.place in worst:
            samples[pair.place].append(bench.sides(pair))
    return tuple(_example(bench, row, samples[place]) for place, row in worst.items())


def _example(bench: Bench, row: Row, samples: list[tuple[Answer, Answer]]) -> Example:
    scored = [s for s in samples if not {a.fault for a in s} - {None, Fault.EMPTY}] or samples
    deltas = row["metadata"].get("samples", {}).get("deltas", [])
    before, after = scored[deltas.index(min(deltas)) if len(deltas) == len(scored) else 0]
    evaluator = next(e for e in bench.project.evaluators if e.name == row["evaluator_name"])
    inputs = bench.project.examples[row["example_id"]].get("inputs", {})
    question = next(iter(inputs.values())) if len(inputs) == 1 else inputs
    prompt = f"{row['prompt_id']}/" if len(bench.project.prompts) > 1 else ""
    rule = _broken_rule(bench, evaluator, row, (before, after))
    return Example(
        id=redact(prompt + row["example_id"]),
        evaluator=redact(evaluator.name),
        rule=Note(redact(rule.text), redact(rule.quoted)),
        before_score=row["source_score"],
        after_score=row["target_score"],
        input=redact(question if isinstance(question, str) else _json(question)),
        before=_output(before),
        after=_output(after),
    )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _output(answer: Answer) -> str:
    calls = [f"{call['tool_name']}({_json(call['arguments'])})" for call in answer.tool_calls]
    return redact("\n".join(filter(None, [*calls, answer.row["text"]])))


def _tools(names: Iterable[str]) -> str:
    return ", ".join(names) or "no tool"


def _broken_rule(
    bench: Bench, evaluator: Evaluator, row: Row, answers: tuple[Answer, Answer]
) -> Note:
    settings, found = Fields(evaluator.settings), Fields(row["metadata"])
    was_called, called = (_tools(call["tool_name"] for call in a.tool_calls) for a in answers)
    match row["kind"]:
        case "structural":
            return Note(_structural_rule(bench, evaluator, answers[1].row["text"]))
        case scores.JUDGE:
            criterion = settings.raw("criterion_name")
            return Note(f"lost on the criterion {criterion}", settings.raw("criterion_prompt"))
        case "semantic":
            least = settings.values.get("min_similarity", 0.9)
            return Note(f"similarity is {row['target_score']:.2f}, under {least}")
        case scores.CONFORMANCE:
            return Note(f"expected {_tools(found.strings('expected_names'))}; called {called}")
        case scores.INVARIANTS:
            rules = {broken.raw("rule_id") for broken in found.objects("target_violations")}
            return Note(f"broke the trace rule {', '.join(sorted(rules))}")
        case "tool_arguments" if faults := list(_argument_faults(found)):
            return Note("; ".join(faults))
        case "tool_trace_structure":
            parts = found["sub_scores"]
            failed = (name for name in parts.values if (parts.number(name) or 0) < 1)
            return Note(f"fails on {', '.join(failed)}; called {called}")
    return Note(f"called {called}, where the other side called {was_called}")


def _argument_faults(found: Fields) -> Iterator[str]:
    for call in found.objects("per_call"):
        fields = call["field_scores"]
        if call.flag("missing"):
            yield f"did not call {call.raw('tool_name')}"
        elif wrong := sorted(name for name in fields.values if (fields.number(name) or 0) < 1):
            yield f"{call.raw('tool_name')} got another {', '.join(wrong)}"


def _structural_rule(bench: Bench, evaluator: Evaluator, text: str) -> str:
    settings = evaluator.settings
    if settings["type"] == "regex":
        return f"does not match {settings['pattern']}"
    if settings["type"] == "length":
        bounds = (key for key in ("min_chars", "max_chars") if settings.get(key) is not None)
        return f"has {len(text)} characters; " + ", ".join(f"{b} is {settings[b]}" for b in bounds)
    try:
        answer = json.loads(text)
    except ValueError:
        return f"is not JSON, as {settings['schema_path']} requires"
    fault = schema_fault(evaluator.schema, answer, bench.asker.cli.directory)
    return f"breaks {settings['schema_path']}: {fault}"
