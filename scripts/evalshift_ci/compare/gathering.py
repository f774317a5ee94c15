"""Asks each side in turn, and counts what gave no answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from evalshift_ci.cli import failures
from evalshift_ci.cli.asking import UNKEPT_DRAW, Asker
from evalshift_ci.compare import tallies
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.pairing import Pair, requests_of
from evalshift_ci.compare.plan import Plan
from evalshift_ci.results import Fault, Findings

# Below this many errors a run finishes, so that its counts are complete.
EARLY_STOP_ERRORS = 100


def ask_head(
    bench: Bench, findings: Findings, own: Sequence[Pair], plan: Plan, max_error_rate: float
) -> Findings:
    """The pull request's side comes first: if that fails, the base's is not paid for."""
    asker = bench.asker
    changed = (pair.after for pairs in plan.changed for pair in pairs)
    requests = dict.fromkeys([*requests_of(own), *changed])
    by_model = {model: [r for r in requests if r.model == model] for model in bench.models}
    most = max(map(len, by_model.values()))
    asker.ask(requests, max(EARLY_STOP_ERRORS, max_error_rate * most))
    counts, warnings = [], []
    for role, (model, asked) in zip(("source", "target"), by_model.items(), strict=False):
        answers = [asker.answers[request] for request in asked if request in asker.answers]
        counts.append(tallies.of_answers(role if len(by_model) > 1 else model, answers))
        costs = [answer.row["cost_usd"] for answer in answers if answer.row["error"] is None]
        if costs and not any(costs):
            capped = asker.config.max_cost_usd is not None
            cap = ", and defaults.max_cost_usd cannot be enforced" if capped else ""
            warnings.append(f"{model} has no known price, so its cost is not measured{cap}")
    if not all(request in asker.answers for request in requests):
        raise failures.too_many_errors(counts, max_error_rate, ", so the run was stopped early")
    # Of what changed, a few faults may be the base's too. They are counted once that is known.
    counts = [tally for tally in counts if own or tally.failed_share > 0.5]
    return replace(findings, calls=tuple(counts), warnings=tuple(warnings))


def ask_base(asker: Asker, findings: Findings, plan: Plan) -> tuple[Findings, Plan]:
    """Leaves out the pairs that the base could not answer however often it were asked."""
    if plan.change is None:
        return findings, plan
    asker.ask(pair.before for pairs in plan.changed for pair in pairs)
    reasons: Counter[str] = Counter()
    changed, counts = [], list(findings.calls)
    for pairs in plan.changed:
        causes = _lasting_causes(asker, pairs)
        reasons.update(f"for the base's {p.before.model}, {why}" for p, why in causes.items())
        if kept := [pair for pair in pairs if pair not in causes]:
            changed.append(kept)
            counts.append(tallies.of_answers("base", [asker.answers[p.before] for p in kept]))
        own = [
            answer
            for pair, answer in ((pair, asker.answers[pair.after]) for pair in pairs)
            if causes.get(pair) != failures.lasting_cause(tallies.error_of(answer))
        ]
        counts.append(tallies.of_answers("changed", own))
    left_out = (*plan.change.left_out, *(f"{why}, in {n} calls" for why, n in reasons.items()))
    plan = replace(plan, change=replace(plan.change, left_out=left_out), changed=changed)
    return replace(findings, change=plan.change, calls=tuple(counts)), plan


def _lasting_causes(asker: Asker, pairs: Sequence[Pair]) -> dict[Pair, str]:
    errors = ((pair, tallies.error_of(asker.answers[pair.before])) for pair in pairs)
    causes = {pair: cause for pair, error in errors if (cause := failures.lasting_cause(error))}
    refused = [pair for pair in causes if asker.answers[pair.before].fault is Fault.ERROR]
    if refused and not _still_answers(asker, pairs):
        return {pair: causes[pair] for pair in causes.keys() - refused}
    return causes


def _still_answers(asker: Asker, pairs: Sequence[Pair]) -> bool:
    """A spent budget or a revoked key refuses too. Then so is a request that worked just now."""
    for pair in (pair for pair in pairs if not asker.answers[pair.after].fault):
        asker.ask([control := replace(pair.after, draw=UNKEPT_DRAW)])
        return asker.answers[control].fault is not Fault.ERROR
    return False
