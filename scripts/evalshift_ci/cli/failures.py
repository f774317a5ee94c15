"""Names the cause and the fix for a failure of a provider or the CLI."""

import re
from collections.abc import Sequence

from evalshift_ci.cli.process import Finished
from evalshift_ci.errors import ActionError, Refusal, Shortfall
from evalshift_ci.redaction import redact
from evalshift_ci.remote.hosted import KEY_ADVICE, SUSPENDED_ADVICE, missing_permission
from evalshift_ci.results import Tally

_REJECTED_KEY = "the provider rejected the API key"
_PROVIDER_CAUSES = (
    (
        r"Authentication|PermissionDenied|api.key|\b401\b",
        _REJECTED_KEY,
        "Replace the provider key in the job's secrets, then re-run the job.",
    ),
    (
        r"output truncated",
        "outputs were cut off at the token cap",
        "Raise defaults.max_tokens, or the prompt's max_tokens.",
    ),
    (
        r"RateLimit|quota|\b429\b",
        "the provider's rate limit or quota was reached",
        "Lower defaults.concurrency or raise the quota, then re-run the job.",
    ),
    (
        r"ContextWindow|context.length",
        "prompts were too long for the model",
        "Shorten those examples, or choose a model with a larger context.",
    ),
    (
        r"NotFound|\b404\b",
        "the provider does not know the model",
        "Check the model names in the config, and the provider's base URL.",
    ),
    (
        r"BadRequest|ContentPolicy|\b400\b",
        "the provider refused the request",
        "Correct the examples or parameters that it refuses; report.html lists them.",
    ),
    (
        r"Timeout|Connection|ServiceUnavailable|InternalServer|\b5\d\d\b",
        "the provider could not be reached or failed",
        "Check its status and base URL, then re-run the job.",
    ),
    (r"evaluator error", "an evaluator failed", "Check its settings and its judge model."),
    (r"", "an error that the action does not know", "Run the suite locally to see each error."),
)
_CLI_FIXES = (
    ("UTF-8 BOM", "Save the suite as UTF-8 without a byte order mark."),
    ("UnicodeDecodeError", "Save the suite and the prompts as UTF-8."),
    ("missing API key", "Pass that key from a secret, in the job's env:."),
    (
        "scores.jsonl is empty",
        "A suite with evaluators of its own must be selected by 'suite-name'.",
    ),
    ("toolset sidecar", "Commit .evalshift/toolsets/, at the root or beside the config."),
)
_FRAME = "│╭╮╰╯┌┐└┘─✗ "  # Windows gets square corners
_REFUSED_FOR_GOOD = re.compile(
    r"cannot auto-create|project was not found|schema validation|BundleError|Invalid config"
)


def too_many_errors(tallies: Sequence[Tally], limit: float, note: str = "") -> Shortfall:
    worst = max(tallies, key=lambda tally: tally.failed_share)
    cause, fix = next(
        (cause, fix)
        for pattern, cause, fix in _PROVIDER_CAUSES
        if re.search(pattern, worst.commonest_error, re.IGNORECASE)
    )
    # Every suite uses the same models, so a dead key would waste the other model's calls again.
    repeats = cause == _REJECTED_KEY and worst.failed == worst.total
    return Shortfall(
        f"{worst}, over the max-error-rate of {limit * 100:g}%{note}; commonest cause: {cause}",
        fix,
        worst.commonest_error,
        repeats,
    )


def _cli_reason(finished: Finished) -> str:
    """The CLI's output from its first error mark on, without the frame it draws."""
    marks = [i for i, line in enumerate(finished.lines) if line.lstrip().startswith(tuple("✗╭┌"))]
    told = list(finished.lines)[marks[0] if marks else -3 :]
    return redact("\n".join(filter(None, (line.strip(_FRAME) for line in told[:12]))))[:1500]


def _command_failed(finished: Finished, command: str) -> str:
    return f"command failed ({finished.code}): {command}"


def cli_failure(finished: Finished, command: str) -> ActionError:
    reason = _cli_reason(finished)
    default = "Correct what the CLI reports. The same command shows it on your machine."
    fix = next((fix for sign, fix in _CLI_FIXES if sign in reason), default)
    return ActionError(_command_failed(finished, command), fix, reason)


def push_refusal(finished: Finished) -> Refusal | None:
    """The answer to a push, if sending it again would only get the same one."""
    reason = _cli_reason(finished)
    if "needs a paid plan" in reason:
        upgrade = re.search(r"Upgrade: \S+", reason)
        cause = "the EvalShift plan does not cover this push (HTTP 402)"
        return Refusal(cause, upgrade[0] if upgrade else "Upgrade the plan.", reason)
    if re.search(r"suspen(ded|sion)", reason, re.IGNORECASE):
        return Refusal("the push was refused: the account is suspended", SUSPENDED_ADVICE, reason)
    if named := re.search(r"Permission denied: ([\w:]+)", reason):
        return Refusal("the push was refused (HTTP 403)", missing_permission(named[1]), reason)
    if re.search(
        r"(invalid|expired|revoked) token|token .*(invalid|expired|revoked)", reason, re.I
    ):
        return Refusal("the push was refused: the token was rejected", KEY_ADVICE, reason)
    if _REFUSED_FOR_GOOD.search(reason):
        fix = "Check project: in the config. A service-account key cannot create a project."
        return Refusal("the push was refused", fix, reason)
    return None


def is_rate_limit(finished: Finished) -> bool:
    return bool(re.search(r"HTTP 429|rate.limit|too many requests", _cli_reason(finished), re.I))


def push_failure(finished: Finished, command: str) -> ActionError:
    fix = "The run is in .evalshift/runs. Deal with what the push reports, then re-run the job."
    return ActionError(_command_failed(finished, command), fix, _cli_reason(finished))
