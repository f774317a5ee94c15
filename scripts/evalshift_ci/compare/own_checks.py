"""The checks that the action scores itself: expectations, the pairwise judge and scorers."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from evalshift_ci.cli import failures
from evalshift_ci.compare import judges
from evalshift_ci.compare.asking import Asker
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.fields import Fields
from evalshift_ci.project.checks import EXPECTED, JUDGE, SCORERS, model_of
from evalshift_ci.project.examples import Example
from evalshift_ci.project.expectations import RUBRIC, Expectation
from evalshift_ci.scores import Answer, Check, Note, Score


class _Unscored(Exception):
    """The judge or the scorer gave no verdict."""


@dataclass(frozen=True)
class OwnChecks:
    asker: Asker
    models: Mapping[str, str]  # the CLI's name for each judge
    judge_template: str

    async def score(
        self, check: Check, pair: Pair, answers: tuple[Answer, Answer], ask: int
    ) -> Score | None:
        """None where the check has nothing to look at."""
        try:
            if check.family == JUDGE:
                return await self._preference(check, pair, answers, ask)
            if check.family == SCORERS:
                return await self._by_scorer(check, pair, answers, ask)
            if not self.looks_at(check, pair):
                return None
            (before, _), (after, reason) = await asyncio.gather(
                self._expected(check, _first_held_to(check, pair), answers[0].text, ask),
                self._expected(check, pair.example, answers[1].text, ask),
            )
        except _Unscored as error:
            return Score(check, error=str(error))
        return Score.of(check, before, after, reason)

    @staticmethod
    def looks_at(check: Check, pair: Pair) -> bool:
        return check.family != EXPECTED or bool(pair.example.expectations)

    async def _expected(
        self, check: Check, example: Example, text: str, ask: int
    ) -> tuple[float, Note]:
        """The share of the expectations that hold, so that one lost and one gained is a tie."""
        rubrics = [it for it in example.expectations if it.key == RUBRIC]
        missed = [str(it) for it in example.expectations if it.key != RUBRIC and not it.holds(text)]
        if rubrics:
            judged = (self._rubric(check, example, it, text, ask) for it in rubrics)
            missed += filter(None, await asyncio.gather(*judged))
        share = 1 - len(missed) / max(len(example.expectations), 1)
        return share, Note("wrong answer", "; ".join(f"expected {it}" for it in missed))

    async def _rubric(
        self, check: Check, example: Example, rubric: Expectation, text: str, ask: int
    ) -> str:
        """Why the answer misses it, or nothing. Equal answers make one question, asked once."""
        question = judges.rubric_question(example, rubric.values[0], text)
        reply = await self._verdict(check, question, ask, judges.passed)
        said = f"; the judge says: {judges.reason(reply)}" if judges.reason(reply) else ""
        return "" if judges.passed(reply) == "true" else f"{rubric}{said}"

    async def _preference(
        self, check: Check, pair: Pair, answers: tuple[Answer, Answer], ask: int
    ) -> Score | None:
        texts = answers[0].text, answers[1].text
        if texts[0] == texts[1]:
            return Score(check, 0.5, 0.5) if texts[0].strip() else None
        criterion = check.settings["criterion_prompt"]
        question, is_swapped = judges.pairwise_question(
            self.judge_template, pair.example, criterion, texts, ask
        )
        reply = await self._verdict(check, question, ask, judges.winner)
        won = judges.winner(reply)
        after = 0.5 if won == "tie" else float((won == "a") is is_swapped)
        # The judge knows the answers only by their letters.
        reason = f"{judges.reason(reply) or criterion} (it knew this answer as {'BA'[is_swapped]})"
        return Score.of(
            check, 1 - after, after, Note("the judge preferred the other answer", reason)
        )

    async def _verdict(
        self, check: Check, question: str, ask: int, read: Callable[[str], str]
    ) -> str:
        reply = await self.asker.verdict(
            self.models[check.settings["judge_model"]], question, ask, read
        )
        if reply.fault or not read(reply.text):
            raise _Unscored(f"evaluator error: {reply.error or 'the judge gave no verdict'}")
        return reply.text

    async def _by_scorer(
        self, check: Check, pair: Pair, answers: tuple[Answer, Answer], ask: int
    ) -> Score:
        """A scorer that works on one answer and crashes on the other was broken by that answer."""
        command, seconds = check.settings["command"], check.settings["timeout"]
        given = map(_for_scorer, (pair.judged_by, pair.example), answers, strict=True)
        replies = await asyncio.gather(*(self.asker.score(command, seconds, g, ask) for g in given))
        if all(reply.fault for reply in replies):
            raise _Unscored(replies[1].error)
        before, after = (Fields({} if it.fault else json.loads(it.text)) for it in replies)
        reason = Note(f"{check.name} fails it", after.raw("reason"))
        if error := replies[1].error:
            reason = Note(f"{failures.diagnosis(error)[0]} on it", failures.quoted(error))
        passed = [float(bool(said.flag("pass"))) for said in (before, after)]
        return Score.of(check, passed[0], passed[1], reason)


def _for_scorer(example: Example, answer: Answer) -> dict[str, object]:
    expected = example.expected
    if example.reference and isinstance(expected, dict | None):
        expected = {**example.reference, **(expected or {})}  # Some may come from the defaults.
    return {"id": example.id, "inputs": example.inputs, "expected": expected, "answer": answer.text}


def _first_held_to(check: Check, pair: Pair) -> Example:
    """The base's own row may expect nothing, or have a rubric that the suite has no judge for."""
    row, has_judge = pair.judged_by, bool(model_of(check))
    usable = tuple(it for it in row.expectations if has_judge or it.key != RUBRIC)
    return replace(row, expectations=usable or pair.example.expectations)
