"""Sums a run up as a `Comparison`: its counts, its errors and the examples to show."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from evalshift_ci.cli import failures
from evalshift_ci.compare.counting import Entry, Run, distinct, grouped, passing
from evalshift_ci.compare.pairing import Pair, Request
from evalshift_ci.compare.scoring import Scored, has_tools_for
from evalshift_ci.project.project import Project
from evalshift_ci.project.templates import as_text
from evalshift_ci.redaction import redact
from evalshift_ci.results import APPLICATION, CheckRow, Comparison, Evidence, Purpose, Tally
from evalshift_ci.rule import Outcome
from evalshift_ci.scores import WHOLE_ANSWER, Answer, Fault, Kind, Note, Passing
from evalshift_ci.text import counted

SHOWN_EXAMPLES = 5
_FAULT_WORDS = {
    Fault.OUTAGE: "errored",
    Fault.REJECTED: "errored",
    Fault.CUT_OFF: "were cut off",
    Fault.EMPTY: "came back empty",
}


def summarise(run: Run, project: Project, excused: Collection[Request]) -> Comparison:
    """The faults of `excused` requests are already counted as answers that got worse."""
    ways = _directions(run)
    blocking = [entry for entry in run.entries if entry.check.blocking]
    examples = grouped(blocking, lambda entry: [distinct(entry.pair)])
    # An example that no check of the suite's own looks at was not really compared.
    compared = [
        own for own in examples.values() if any(e.check is not WHOLE_ANSWER or ways[e] for e in own)
    ]
    by_chance = (own for own in compared if any(ways[it] is None for it in own))

    def labels(chosen: Iterable[list[Entry]]) -> tuple[str, ...]:
        return tuple(
            redact(project.label(own[0].pair.prompt, own[0].pair.example)) for own in chosen
        )

    def way(own: list[Entry]) -> int:
        return min({ways[it] or 0 for it in own} - {0}, default=0)

    rows = list(_rows(run, ways))
    changed = [own for own in compared if not Answer.says_the_same(*own[0].worst.answers)]
    sample = max(changed, key=way, default=None)
    asked = {it.pair.example for it in run.scored}
    return Comparison(
        purpose=run.purpose,
        models=run.models,
        compared=len(compared),
        planned=run.sizes.total() if run.is_stopped_early else 0,
        is_whole_suite=len(asked) == len(project.examples),
        passing=_passing_all(compared),
        worse=labels(own for own in compared if way(own) < 0),
        better=labels(own for own in compared if way(own) > 0),
        by_chance=labels(own for own in by_chance if not way(own)),
        failing=labels(own for own in compared if any(map(_fails, own))),
        changed_answers=len(changed),
        asked_again=sum(
            any(len(it.history.asks) > it.history.first for it in own) for own in compared
        ),
        rows=tuple(rows),
        idle_checks=tuple(_idle_checks(run, project)),
        rulings=tuple(run.rulings),
        cut_short=run.cut_short,
        unanswered=len(run.unanswered()),
        tallies=tuple(_unscored(run, project, excused)),
        evidence=tuple(_evidence(entry, project) for entry in _worst(run, ways, rows)),
        sample=_evidence(sample[0], project) if sample else None,
    )


def _directions(run: Run) -> dict[Entry, int | None]:
    # A verdict that rests on a group counts its first losses, so the lists must too.
    deciding = (it.group for it in run.rulings if it.outcome is not Outcome.WITHIN)
    kept = {history for group in deciding for history in group.splits}
    return {entry: _direction(entry, entry.history in kept) for entry in run.entries}


def _direction(entry: Entry, keeps_first_answers: bool) -> int | None:
    """-1 for worse and 1 for better. None is a loss that asking again did not bear out."""
    history, kind = entry.history, entry.check.kind
    loss, later = history.first_loss(kind), history.answered(history.first)
    way = (loss < 0) - (loss > 0)
    if not later:
        return way
    is_kept = keeps_first_answers and way < 0
    is_borne_out = is_kept or kind is Kind.PREFERENCE or way * sum(later) > 0
    if way and is_borne_out:
        return way
    return None if -1 in history.asks[: history.first] else 0


def _rows(run: Run, ways: Mapping[Entry, int | None]) -> Iterator[CheckRow]:
    by_check = grouped(run.entries, lambda it: [(it.pair.prompt, it.check)])
    for (prompt, check), own in by_check.items():
        if check.applies_to(prompt) and (run.purpose.has_two_sides or check.kind is Kind.PASS_FAIL):
            moved = Counter(ways[entry] for entry in own)
            yield CheckRow(redact(prompt), check, len(own), passing(own), moved[-1], moved[1])


def _fails(entry: Entry) -> bool:
    return entry.check.kind is Kind.PASS_FAIL and any(score.after < 1 for score in entry.scores)


def _passing_all(examples: Sequence[list[Entry]]) -> Passing:
    """The examples that pass every pass/fail check of the suite's own."""
    looked_at = (
        [score for entry in own if entry.check.kind is Kind.PASS_FAIL for score in entry.scores]
        for own in examples
    )
    scored = [own for own in looked_at if any(score.check is not WHOLE_ANSWER for score in own)]
    before = sum(all(score.before >= 1 for score in own) for own in scored)
    after = sum(all(score.after >= 1 for score in own) for own in scored)
    return Passing(before, after, len(scored))


def _idle_checks(run: Run, project: Project) -> Iterator[str]:
    busy, prompts = {it.check.name for it in run.entries}, {pair.prompt for pair in run.pairs}
    for check in project.checks:
        if check.blocking and check.name not in busy and any(map(check.applies_to, prompts)):
            busy.add(check.name)
            yield redact(check.title)


def _worst(run: Run, ways: dict[Entry, int | None], rows: Sequence[CheckRow]) -> list[Entry]:
    """Those that got worse, and those that fail where failing is the point."""
    never_passed = {row.check for row in rows if row.gates_nothing}

    def is_shown(entry: Entry) -> bool:
        is_the_point = entry.check in never_passed or not run.purpose.has_two_sides
        is_broken_rule = entry.check.is_assertion and run.purpose is Purpose.MIGRATION
        return ways[entry] == -1 or (_fails(entry) and (is_the_point or is_broken_rule))

    red = {h for it in run.rulings if it.outcome is Outcome.WORSE for h in it.group.splits}

    def rank(entry: Entry) -> tuple[object, ...]:
        check, history = entry.check, entry.history
        return (
            not check.blocking,
            history not in red,
            check.kind is Kind.SIMILARITY,
            -history.net_loss(),
        )

    ranked = sorted(filter(is_shown, run.entries), key=rank)
    by_example = grouped(ranked, lambda it: [distinct(it.pair)])
    return [own[0] for own in by_example.values()][:SHOWN_EXAMPLES]


def _evidence(entry: Entry, project: Project) -> Evidence:
    pair, (before, after) = entry.pair, entry.worst.answers
    reason = next(score.reason for score in entry.worst.scores if score.check is entry.check)
    inputs = pair.example.inputs
    return Evidence(
        id=redact(project.label(pair.prompt, pair.example)),
        description=redact(pair.example.description),
        reason=Note(redact(reason.text), redact(reason.quoted)),
        input=redact(as_text(*inputs.values()) if len(inputs) == 1 else as_text(inputs)),
        before=_output(before),
        after=_output(after),
        is_new_question=pair.before.example.input_values != pair.example.input_values,
    )


def _output(answer: Answer) -> str:
    calls = (
        f"{call['tool_name']}({json.dumps(call['arguments'], ensure_ascii=False)})"
        for call in answer.tool_calls
    )
    return redact("\n".join(filter(None, [*calls, answer.text])))


def _lost_answers(
    run: Run, scored: Scored, excused: Collection[Request]
) -> Iterator[tuple[int, Answer]]:
    """By side, the answers that count towards the error rate. An outage always does."""
    for side, request in enumerate((scored.pair.before, scored.pair.after)):
        fault = scored.faults[side]
        is_counted = run.purpose not in (Purpose.CHANGE, Purpose.ADDED) and request not in excused
        if fault is Fault.OUTAGE or (fault and is_counted):
            yield side, scored.answers[side]


def failed_calls(run: Run, excused: Collection[Request]) -> Iterator[Tally]:
    """For each side, over its distinct calls."""
    roles = {Purpose.CHANGE: ("base", "changed"), Purpose.MIGRATION: ("source", "target")}
    names = roles.get(run.purpose, ("", run.models[1].removeprefix("the ")))
    total = len({(distinct(it.pair), it.ask) for it in run.scored})
    lost: list[dict[object, Answer]] = [{}, {}]
    for scored in run.scored:
        for side, answer in _lost_answers(run, scored, excused):
            lost[side][distinct(scored.pair), scored.ask] = answer
    for name, answers in zip(names, lost, strict=True):
        if name:
            faults = {answer.fault for answer in answers.values()}
            words = dict.fromkeys(_FAULT_WORDS[fault] for fault in Fault if fault in faults)
            errors = [answer.error for answer in answers.values()]
            yield _tally(f"{name} calls {' or '.join(words)}", errors, total)


def _unscored(run: Run, project: Project, excused: Collection[Request]) -> Iterator[Tally]:
    """For each blocking check, over the suite and over each declared slice."""
    totals: Counter[tuple[str, str]] = Counter()
    errors = defaultdict(list)
    blocking = {(check.name, check.axis): check for check in project.checks if check.blocking}
    for scored in run.scored:
        lost = next((answer.error for _, answer in _lost_answers(run, scored, excused)), "")
        example = scored.pair.example
        slices = [tag for tag in example.tags if tag in project.config.slice_limits]
        for cell in scored.cells:
            check, record = blocking.get((cell["evaluator_name"], cell["kind"])), cell["record"]
            if not check or (check.needs_tools and not (record and has_tools_for(check, example))):
                continue
            for tag in ("", *slices):
                totals[check.title, tag] += 1
                if error := lost or (record and not any(scored.faults) and record["error"]):
                    errors[check.title, tag].append(error)
    for (title, tag), total in totals.items():
        where = f" in the {tag} slice" if tag else ""
        what = f"answers{where} went unscored by the check '{title}'"
        yield _tally(what, errors[title, tag], total)


def _tally(what: str, errors: Sequence[str], total: int) -> Tally:
    commonest = Counter(errors).most_common(1)[0][0] if errors else ""
    return Tally(redact(what), len(errors), total, redact(commonest))


def why_unanswered(changes: Sequence[Run]) -> Iterator[Note]:
    """Why the base gave no answer, for each cause."""
    for run in changes:
        unanswered = set(run.unanswered())
        errors = {it.pair: it.answers[0] for it in run.scored if it.pair in unanswered}
        by_cause = defaultdict(list)
        for answer in errors.values():
            by_cause[failures.diagnosis(answer.error)[0]].append(answer.record.get("error") or "")
        whose = "in the base" if run.models[0] == APPLICATION else f"for the base's {run.models[0]}"
        for cause, said in by_cause.items():
            yield Note(
                redact(f"{whose}, {cause} ({counted(len(said), 'answer')})"),
                failures.quoted(said[0]),
            )


def why_unfit(unfit: Mapping[Pair, str]) -> list[Note]:
    return [Note(f"{why} ({counted(n, 'answer')})") for why, n in Counter(unfit.values()).items()]


def unpriced_models(runs: Sequence[Run]) -> list[str]:
    """Those of the pull request whose answers all cost nothing."""
    costs: dict[str, float] = {}
    for scored in (scored for run in runs for scored in run.scored):
        requests = scored.pair.before, scored.pair.after
        for request, answer in zip(requests, scored.answers, strict=True):
            if not (answer.record.get("error") or request.side.is_base or request.prompt.command):
                costs[request.model] = costs.get(request.model, 0) + answer.cost_usd
    return [model for model, cost in costs.items() if not cost]
