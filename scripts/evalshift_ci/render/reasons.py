"""The sentence that explains a comparison's verdict. Plain text; pure."""

from evalshift_ci.render.figures import percent
from evalshift_ci.results import Comparison
from evalshift_ci.rule import Group, Outcome, Ruling, Scope
from evalshift_ci.scores import Check, Kind, Passing
from evalshift_ci.text import counted, first_few


def pass_rate(passing: Passing) -> str:
    before, after = (percent(passed / max(passing.total, 1)) for passed in passing[:2])
    return f"pass rate {before} → {after}" if passing.total else ""


def passes(passed: int, total: int, model: str, check: Check) -> str:
    return f"{passed} of {counted(total, 'answer')} of {model} pass the check '{check.title}'"


def named(comparison: Comparison) -> str:
    return f"worse: {first_few(comparison.worse)}" if comparison.worse else ""


def joined(*parts: str) -> str:
    return "; ".join(filter(None, parts))


def overall(comparison: Comparison) -> str:
    """For a comparison that is within its limits."""
    worse, better = len(comparison.worse), len(comparison.better)
    total = counted(comparison.compared, "example")
    counts = f"{worse} of {total} got worse, {better} better"
    if better > worse:
        counts = f"{better} of {total} got better, {worse} worse"
    once = len(comparison.by_chance)
    by_chance = f"{once} looked worse at first, but not when asked again" if once else ""
    return joined(pass_rate(comparison.passing), counts, by_chance)


def drop(ruling: Ruling, comparison: Comparison) -> str:
    """What happened in one group, how sure that is, and what is allowed."""
    group = ruling.group
    rate = pass_rate(group.passing) if group.check.kind is Kind.PASS_FAIL else ""
    stopped = f"the other {comparison.planned - comparison.compared} were not asked"
    has_several = len({row.prompt for row in comparison.rows}) > 1
    return joined(
        "" if group.scope is Scope.EXAMPLE else rate,
        _what_happened(ruling, has_several) + _how_sure(ruling),
        _lucky_gains(ruling),
        _uncounted_gains(group, comparison),
        _allowed(ruling),
        stopped if comparison.planned else "",
    )


def _what_happened(ruling: Ruling, names_prompt: bool) -> str:
    group, kind = ruling.group, ruling.group.check.kind
    losses = [history.first_loss(kind) for history in group.splits]
    worse, better = sum(loss > 0 for loss in losses), sum(loss < 0 for loss in losses)
    better -= _lucky(group)
    which = f"{worse} of {counted(group.size, 'example')}"
    if group.scope is Scope.EXAMPLE:
        which = f"the example {group.tag}"
    elif group.scope is Scope.KEPT:
        which += " that the base has"
    elif group.scope is not Scope.PROMPT:
        which += f" tagged '{group.tag}'"
    which += f" of prompt '{group.prompt}'" if names_prompt else ""
    verb = {
        Kind.PASS_FAIL: "broke a trace rule that the base kept"
        if group.check.is_assertion
        else "broke",
        Kind.PREFERENCE: "got worse in the judge's view",
        Kind.SIMILARITY: "got an answer unlike the base's",
    }[kind]
    verb += " in some samples" * any(0 < loss < 1 for loss in losses)
    return f"{which} {verb}" + (f" while {better} got better" if better else "")


def _lucky(group: Group) -> int:
    """The examples that were better only at first. A judge's vote takes in all its asks."""
    if group.check.kind is not Kind.PASS_FAIL:
        return 0
    return sum(it.net_loss(it.first) < 0 and not it.is_gain for it in group.splits)


def _lucky_gains(ruling: Ruling) -> str:
    lucky = _lucky(ruling.group)
    return f"{lucky} looked better at first, but not when asked again" if lucky else ""


def _uncounted_gains(group: Group, comparison: Comparison) -> str:
    if group.tag or group.check.kind is not Kind.PASS_FAIL or group.check.is_assertion:
        return ""
    rows = (
        row for row in comparison.rows if (row.prompt, row.check) == (group.prompt, group.check)
    )
    others = sum(row.better for row in rows) - sum(it.is_gain for it in group.splits)
    return f"{others} got better, but a new or still wrong one makes up for none" * (others > 0)


def _how_sure(ruling: Ruling) -> str:
    group, counts = ruling.group, ruling.counts
    was_asked_again = counts.asks > counts.first
    if group.check.is_assertion:
        return ""
    if ruling.outcome is Outcome.SMALL_DROP:
        return ", which is not chance"
    if ruling.outcome is not Outcome.WORSE:
        return ", which may be chance" + " even after asking again" * was_asked_again
    if not was_asked_again:
        return "" if counts.is_total else ", too many to be chance"
    lost = (history for history in group.splits if history.net_loss(history.first) > 0)
    if group.check.kind is Kind.PASS_FAIL and all({*history.asks} == {-1} for history in lost):
        return ", and broke again each time"
    return ", and asking again showed that this is not chance"


def _allowed(ruling: Ruling) -> str:
    group = ruling.group
    if group.scope is Scope.TAG:
        return "at most half of a tag may"
    if ruling.outcome is Outcome.SMALL_DROP:
        return f"that is within the limit of {percent(group.limit)}"
    most = f"{group.limit:g}" if group.check.is_assertion else percent(group.limit)
    return f"at most {most} may" if group.limit else "none may"


def new_examples(comparison: Comparison) -> str:
    passing = comparison.passing
    failing = f"failing: {first_few(comparison.failing)}" if comparison.failing else ""
    passes = f"{passing.after} of {counted(passing.total, 'new example')} passed"
    return joined(passes if passing.total else "the new examples have no pass/fail check", failing)
