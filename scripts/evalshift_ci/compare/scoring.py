"""Asks both sides of a pair, and has every check score the two answers."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evalshift_ci.cli import failures
from evalshift_ci.compare.asking import Asker
from evalshift_ci.compare.cli_checks import Answers, Cell, CliChecks
from evalshift_ci.compare.own_checks import OwnChecks
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.project.checks import OWN_FAMILIES
from evalshift_ci.project.examples import TOOL_EXPECTATIONS, Example
from evalshift_ci.scores import WHOLE_ANSWER, Check, Fault, Kind, Note, Score


@dataclass(frozen=True, slots=True)
class Scored:
    """One ask of one pair. The gate reads `scores`, and the run's files get `cells`."""

    pair: Pair
    ask: int
    answers: Answers
    scores: Sequence[Score]
    cells: Sequence[Cell]

    @property
    def faults(self) -> tuple[Fault | None, Fault | None]:
        return self.answers[0].fault, self.answers[1].fault


@dataclass(frozen=True)
class Scorer:
    asker: Asker
    own: OwnChecks
    cli: CliChecks

    async def ask(self, pair: Pair, ask: int, checks: Sequence[Check]) -> Scored:
        """An answer that is not whole fails every pass/fail check. An outage scores nothing."""
        asked = self.asker.answer(pair.before, ask), self.asker.answer(pair.after, ask)
        before, after = await asked[0], await asked[1]
        # A key that only the base needs can be gone for good. A shared one stops both sides.
        is_own_key = len({it.model.partition("/")[0] for it in (pair.before, pair.after)}) > 1
        if pair.before.side.is_base and is_own_key and failures.is_bad_key(before.error):
            before = replace(before, fault=Fault.REJECTED)
        answers = before, after
        if not (before.fault or after.fault):
            scores, cells = await self.compare(pair, answers, ask, checks)
            if pair.before.side.is_base and any(map(_is_unlike, scores)):
                scores = [await self._in_both_orders(it, pair, answers, ask) for it in scores]
            return Scored(pair, ask, answers, [*scores, Score(WHOLE_ANSWER, 1, 1)], cells)
        chosen = [check for check in checks if check.kind is Kind.PASS_FAIL]
        scores = [
            _with_fault(it, answers) for it in await self._at_best(pair, answers, ask, chosen)
        ]
        return Scored(pair, ask, answers, scores, await self._unscored_cells(pair, answers, checks))

    async def _at_best(
        self, pair: Pair, answers: Answers, ask: int, checks: Sequence[Check]
    ) -> list[Score]:
        """The scores of the whole answer against itself, in a pair that has a fault."""
        if any(answer.fault is Fault.OUTAGE for answer in answers):
            return []
        for whole in (answer for answer in answers if not answer.fault):
            scores, _ = await self.compare(pair, (whole, whole), ask, checks)
            return [*scores, Score(WHOLE_ANSWER, 1, 1)]
        if pair.before is not pair.after:
            return []
        # An answer that stands by itself would otherwise be missing from the floor.
        looking = (it for it in checks if self.own.looks_at(it, pair) and not it.is_assertion)
        chosen = (it for it in looking if not it.needs_tools or has_tools_for(it, pair.example))
        return list(map(Score, (*chosen, WHOLE_ANSWER)))

    async def _in_both_orders(self, score: Score, pair: Pair, answers: Answers, ask: int) -> Score:
        """A judge that favours a position would otherwise excuse half of all differences."""
        if score.check.kind is not Kind.PREFERENCE or score.direction <= 0:
            return score
        swapped = await self.own.score(score.check, pair, answers, ask + 1)
        return replace(score, is_by_position=not (swapped and swapped.direction > 0))

    async def compare(
        self, pair: Pair, answers: Answers, ask: int, checks: Sequence[Check]
    ) -> tuple[list[Score], list[Cell]]:
        ours = [check for check in checks if check.family in OWN_FAMILIES]
        of_cli = self.cli.scores([c for c in checks if c.family not in OWN_FAMILIES], pair, answers)
        if not ours:
            return await of_cli
        own = asyncio.gather(*(self.own.score(check, pair, answers, ask) for check in ours))
        found, (scores, cells) = await asyncio.gather(own, of_cli)
        cells += (
            _cell(c, it) for c, it in zip(ours, found, strict=True) if self.own.looks_at(c, pair)
        )
        return [*filter(None, found), *scores], cells

    async def _unscored_cells(
        self, pair: Pair, answers: Answers, checks: Sequence[Check]
    ) -> list[Cell]:
        error = f"upstream call failed: {answers[0].error or answers[1].error}"
        ours = [check for check in checks if check.family in OWN_FAMILIES]
        cells = await self.cli.cells([c for c in checks if c not in ours], pair.example, answers)
        return cells + [_cell(c, Score(c, error=error)) for c in ours if self.own.looks_at(c, pair)]


def has_tools_for(check: Check, example: Example) -> bool:
    """Whether a tool evaluator would have looked at the answer, had there been one."""
    is_offered = example.row.get("tools") or example.row.get("toolset_ref")
    needs_expected = check.kind is Kind.PASS_FAIL and not check.is_assertion
    return bool(is_offered) and (not needs_expected or any(map(example.row.get, TOOL_EXPECTATIONS)))


def _is_unlike(score: Score) -> bool:
    return score.check.kind is Kind.SIMILARITY and score.check.blocking and score.direction < 0


def _with_fault(score: Score, answers: Answers) -> Score:
    """`score` is the whole answer's against itself. A missing answer breaks no trace rule."""
    if score.error or score.check.is_assertion:
        return score
    if not answers[1].fault:
        return Score.of(score.check, 0, score.after, score.reason)
    cause, fix = failures.diagnosis(answers[1].error)
    quoted = failures.quoted(answers[1].record.get("error") or "")
    return Score.of(
        score.check, score.before, 0, Note(cause if quoted else f"{cause}. {fix}", quoted)
    )


def _cell(check: Check, score: Score | None) -> Cell:
    """One of our scores as the CLI writes its own."""
    named = {"evaluator_name": check.name, "kind": check.axis, "blocking": check.blocking}
    if score is None:
        return named | {"record": None}
    before, after = (0.5, 0.5) if score.error else (score.before, score.after)
    why = ": ".join(filter(None, [score.reason.text, score.reason.quoted]))
    values = {"source_score": before, "target_score": after, "delta": after - before}
    told = {
        "explanation": why if after < 1 and score.direction <= 0 else "",
        "error": score.error or None,
    }
    return named | {"record": named | values | told}
