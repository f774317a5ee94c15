"""Counts the calls that gave no usable answer, and the pairs that went unscored."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from evalshift_ci.cli.asking import Answer
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.pairing import Place
from evalshift_ci.compare.scores import Scored, by_place, place_of
from evalshift_ci.job.project import Row, tags_of
from evalshift_ci.redaction import redact
from evalshift_ci.results import Fault, Tally

_KEPT_ERROR_CHARACTERS = 400
_TOOL_KINDS = ("tool_", "trace_invariants")
_AS_ERROR = {Fault.CUT_OFF: "output truncated", Fault.EMPTY: "empty answer"}


def error_of(answer: Answer) -> str:
    return str(answer.row["error"] or (answer.fault and _AS_ERROR.get(answer.fault)) or "")


def _commonest(errors: Counter[str]) -> str:
    return redact(max(errors, key=errors.__getitem__, default=""))[:_KEPT_ERROR_CHARACTERS]


def of_answers(whose: str, answers: Collection[Answer]) -> Tally:
    faulty = [answer for answer in answers if answer.fault]
    outcome = " or ".join(fault for fault in Fault if any(a.fault is fault for a in faulty))
    errors = Counter(map(error_of, faulty))
    return Tally(f"{whose} calls {outcome}", len(faulty), len(answers), _commonest(errors))


def of_pairs(bench: Bench, scored: Scored, slices: Collection[str]) -> Iterator[Tally]:
    """For each blocking evaluator, over the suite and over each slice. A sample is a pair."""
    samples = defaultdict(list)
    for pair in scored.pairs:
        samples[pair.place].append(bench.sides(pair))
    rows = by_place(row for row in scored.first if row["blocking"])
    totals: Counter[tuple[str, str]] = Counter()
    failed: Counter[tuple[str, str]] = Counter()
    errors: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    of_text = [
        evaluator.name
        for evaluator in scored.evaluators
        if evaluator.blocking and evaluator.family in ("structural", "semantic", "llm_judge")
    ]
    for place, sides in samples.items():
        row_of = {row["evaluator_name"]: row for row in rows.get(place, ())}
        tags = tags_of(bench.project.examples[place[1]]).intersection(slices)
        for name in dict.fromkeys([*of_text, *row_of]):
            if name in row_of and _is_beside_the_point(bench, row_of[name]):
                continue
            lost = list(_unscored(row_of.get(name), sides))
            for key in ((name, tag) for tag in ("", *tags)):
                totals[key] += len(sides)
                failed[key] += len(lost)
                errors[key].update(lost)
    for (name, tag), total in totals.items():
        subject = f"{name} pairs{tag and f' in the {tag} slice'} went unscored"
        yield Tally(redact(subject), failed[name, tag], total, _commonest(errors[name, tag]))


def _is_beside_the_point(bench: Bench, row: Row) -> bool:
    """A failed call gets an error row even from an evaluator that would have passed it by."""
    example = bench.project.examples[place_of(row)[1]]
    has_tools = example.get("tools") or example.get("toolset_ref")
    return bool(row["error"] and row["kind"].startswith(_TOOL_KINDS) and not has_tools)


def _unscored(row: Row | None, sides: Collection[tuple[Answer, Answer]]) -> Iterable[str]:
    """Why, for each sample that was not scored. The CLI drops one if another was scored."""
    lost = []
    wordless = 0  # two tool calls, which give an evaluator of text nothing to measure
    for answers in sides:
        faults = {answer.fault for answer in answers}
        if faults - {None, Fault.EMPTY} or faults == {Fault.EMPTY}:
            lost.append(next(filter(None, map(error_of, answers))))
        else:
            wordless += not any(answer.row["text"].strip() for answer in answers)
    scored = 0
    if row and row["error"] is None:
        scored = row["metadata"].get("samples", {}).get("scored", len(sides))
    others = len(sides) - scored - wordless - len(lost)
    return [*lost, *[(row and row["error"]) or "evaluator error"] * others]


def places_in(bench: Bench, places: Iterable[Place], tag: str) -> set[Place]:
    examples = bench.project.examples
    return {place for place in places if tag in tags_of(examples[place[1]])}
