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
            return Scored(pair, ask, answers, [*scores, Score(WHOLE_ANSWER, 1, 1)], cells)
        scores = []
        if Fault.OUTAGE not in (before.fault, after.fault) and not (before.fault and after.fault):
            whole = before if after.fault else after
            chosen = [check for check in checks if check.kind is Kind.PASS_FAIL]
            scores, _ = await self.compare(pair, (whole, whole), ask, chosen)
            scores = [_with_fault(it, answers) for it in (*scores, Score(WHOLE_ANSWER, 1, 1))]
        return Scored(pair, ask, answers, scores, await self._unscored_cells(pair, answers, checks))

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
