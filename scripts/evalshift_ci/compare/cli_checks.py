"""Has the CLI's evaluators score a pair, and reads their rows as typed scores with reasons."""

import asyncio
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalshift_ci.compare.asking import Asker
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.fields import Fields
from evalshift_ci.project.examples import Example
from evalshift_ci.project.expectations import without_fence
from evalshift_ci.scores import Answer, Check, Kind, Note, Score

# One evaluator's look at one pair, as `engine.score` gives it. It may have no record.
Cell = dict[str, Any]
Answers = tuple[Answer, Answer]


def as_calls(answers: Answers) -> list[dict[str, Any]]:
    """The two answers as a run's files have them."""
    has_tools = any(answer.record.get("trace") for answer in answers)
    calls = []
    for role, answer in zip(("source", "target"), answers, strict=True):
        is_copy = role == "source" and answers[0] is answers[1]
        call = {**answer.record, "role": role, "cached": answer.replayed or is_copy}
        # The CLI would pass over a pair of which only one side was offered tools.
        if has_tools and not (call.get("trace") or call.get("error")):
            call["trace"] = {"calls": [], "final_text": answer.text}
        calls.append(call)
    return calls


@dataclass(frozen=True)
class CliChecks:
    asker: Asker
    embedder: str
    drift_floor: float

    async def cells(
        self, checks: Sequence[Check], example: Example, answers: Answers
    ) -> list[Cell]:
        """The CLI says which embeddings it needs, so that they are paced and stored like calls."""
        if not checks:
            return []
        names = list(dict.fromkeys(check.name for check in checks))
        given = {"names": names, "row": example.row, "calls": as_calls(answers)}
        scored = await self.asker.cli.later("score", **given, vectors={})
        cells: list[Cell] = scored["cells"]
        if len(texts := scored["missing"]) > 1:  # One text alone is like itself.
            found = await asyncio.gather(*(self.asker.embedding(self.embedder, t) for t in texts))
            if error := next((answer.error for answer in found if answer.fault), ""):
                embedded = {check.axis for check in checks if check.kind is Kind.SIMILARITY}
                for cell in cells:
                    if cell["record"] and cell["kind"] in (*embedded, "tool_arguments"):
                        cell["record"] |= {"error": f"evaluator error: {error}", "delta": 0.0}
            else:
                vectors = {text: answer.text for text, answer in zip(texts, found, strict=True)}
                cells = (await self.asker.cli.later("score", **given, vectors=vectors))["cells"]
        for cell in (cell for cell in cells if cell["record"] and not cell["record"]["error"]):
            _correct(cell["record"], answers)
        return cells

    async def scores(
        self, checks: Sequence[Check], pair: Pair, answers: Answers
    ) -> tuple[list[Score], list[Cell]]:
        cells = await self.cells(checks, pair.example, answers)
        records, by_own_row = _by_check(checks, cells), {}
        if pair.judged_by is not pair.example:
            chosen = [check for check in checks if check.kind is Kind.PASS_FAIL]
            by_own_row = _by_check(chosen, await self.cells(chosen, pair.judged_by, answers))
        scores = []
        for check, record in records.items():
            if record["error"]:
                scores.append(Score(check, error=record["error"]))
                continue
            before = by_own_row.get(check, record)["source_score"]
            score = self._score(check, before, record, answers)
            if score.after < 1:
                score = replace(score, reason=await self._reason(check, record, answers))
            scores.append(score)
        return scores, cells

    def _score(self, check: Check, before: float, record: Cell, answers: Answers) -> Score:
        after, found = record["target_score"], Fields(record["metadata"])
        if check.kind is Kind.SIMILARITY:
            return Score.of(check, 1, float(not self._differs(check, record, answers)), Note())
        if check.family == "structural":  # Nearly within a length limit is not within it.
            before, after = float(before >= 1), float(after >= 1)
        was, now = (
            {(broken.raw("rule_id"), broken.raw("tool")) for broken in found.objects(key)}
            for key in ("source_violations", "target_violations")
        )
        score = Score.of(check, before, after, Note())
        return replace(score, direction=-1) if now - was else score

    def _differs(self, check: Check, record: Cell, answers: Answers) -> bool:
        """Some evaluators mark down a fault that both sides have, which is no difference."""
        found = Fields(record["metadata"])
        match check.family:
            case "semantic":
                return bool(found.sequence("failure_categories"))
            case "tool_arguments":
                return bool(record["target_score"] < self.drift_floor)
            case "tool_trace_structure":
                return bool(_missed_parts(found, answers))
        return record["delta"] < 0 and any(answer.tool_calls for answer in answers)

    async def _reason(self, check: Check, record: Cell, answers: Answers) -> Note:
        """A model can invent a tool's name or an argument's, so those are quoted text."""
        found, text = Fields(record["metadata"]), answers[1].text
        was_called, called = (_tools(call["tool_name"] for call in a.tool_calls) for a in answers)
        if check.family.startswith("tool_") and _has_broken_arguments(answers[1]):
            return Note("its tool call has arguments that are not JSON")
        match check.axis:
            case "structural" if "schema" in check.settings:
                return Note(await self._schema_fault(check, text))
            case "structural" if check.settings.get("pattern"):
                return Note(f"it does not match {check.settings['pattern']}")
            case "structural":
                return Note(f"it has {len(text):,} characters, and a good answer {check.title}")
            case "semantic":
                least = check.settings.get("min_similarity", 0.9)
                return Note(f"its similarity is {record['target_score']:.2f}, under {least}")
            case "tool_selection.conformance":
                return Note(
                    f"expected {_tools(found.strings('expected_names'))}", f"called {called}"
                )
            case "trace_invariants":
                rules = {broken.raw("rule_id") for broken in found.objects("target_violations")}
                return Note(f"it broke the trace rule {', '.join(sorted(rules))}")
            case "tool_arguments" if faults := list(_argument_faults(found)):
                return Note("it gave a tool other arguments", "; ".join(faults))
            case "tool_trace_structure":
                parts = ", ".join(_missed_parts(found, answers)).replace("_", " ")
                return Note(f"its calls differ in {parts}", f"called {called}")
        return Note("it called other tools", f"{called}, where the other side called {was_called}")

    async def _schema_fault(self, check: Check, text: str) -> str:
        try:
            answer = json.loads(text)
        except ValueError, RecursionError:
            is_fenced = without_fence(text) != text
            return (
                "it is in a code fence, so it is not plain JSON" if is_fenced else "it is not JSON"
            )
        fault = await self.asker.cli.later(
            "explain_schema", schema=check.settings["schema"], answer=answer
        )
        return f"it breaks {check.settings['schema_path']}: {fault}"


def _by_check(checks: Sequence[Check], cells: Iterable[Cell]) -> dict[Check, Cell]:
    records = {(cell["evaluator_name"], cell["kind"]): cell["record"] for cell in cells}
    # An evaluator that the action does not know has one look, of whatever kind.
    known = {(check.name, check.axis) for check in checks}
    others = {name: record for (name, kind), record in records.items() if (name, kind) not in known}
    found = ((check, records.get((check.name, check.axis))) for check in checks)
    return {
        check: chosen
        for check, record in found
        if (chosen := record or (check.axis == check.family and others.get(check.name)))
    }


def _correct(record: Cell, answers: Answers) -> None:
    """The CLI passes a call whose arguments are not JSON, and a side that stops calling tools."""
    broken, calls = list(map(_has_broken_arguments, answers)), [a.tool_calls for a in answers]
    is_relative = record["metadata"].get("against") != "expected"
    match record["kind"]:
        case "tool_selection.conformance":
            record["source_score"] *= not broken[0]
            record["target_score"] *= not broken[1]
        case "tool_selection.divergence" if broken == [False, True]:
            record["target_score"] = 0.0
        case "tool_arguments" if is_relative and calls[0] and not calls[1]:
            record["target_score"] = 0.0
    record["delta"] = record["target_score"] - record["source_score"]


def _has_broken_arguments(answer: Answer) -> bool:
    return any(call["arguments"].get("_parse_error") is True for call in answer.tool_calls)


def _missed_parts(found: Fields, answers: Answers) -> list[str]:
    parts, wanted = found["sub_scores"], found["details"]["expected_count"].count("expected")
    shared = "expected_count" if len(answers[0].tool_calls) != wanted else ""
    return [name for name in parts.values if (parts.number(name) or 0) < 1 and name != shared]


def _tools(names: Iterable[str]) -> str:
    return ", ".join(names) or "no tool"


def _argument_faults(found: Fields) -> Iterator[str]:
    for call in found.objects("per_call"):
        fields = call["field_scores"]
        if call.flag("missing"):
            yield f"did not call {call.raw('tool_name')}"
        elif wrong := sorted(name for name in fields.values if (fields.number(name) or 0) < 1):
            yield f"{call.raw('tool_name')} got another {', '.join(wrong)}"
