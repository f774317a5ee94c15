"""Names the cause and the fix for a failure of a provider or the CLI."""

import re
import shlex
from collections.abc import Sequence

from evalshift_ci.cli.process import Finished
from evalshift_ci.errors import ActionError, Incomplete, Refusal
from evalshift_ci.redaction import redact
from evalshift_ci.remote.hosted import KEY_ADVICE, SUSPENDED_ADVICE, missing_permission
from evalshift_ci.results import Tally

_REJECTED_KEY = "the provider rejected the API key"
_RATE_LIMIT = "the provider's rate limit or quota was reached"
_OUTAGE = "the provider could not be reached or failed"
_UNTRUSTED = "the provider's certificate is not trusted"
_NO_KEY = "missing API key"
_UNKNOWN = "an error that the action does not know"
# By litellm's name for the error, which comes before the provider's own text and its numbers.
_PROVIDER_CAUSES = (
    (
        r"RateLimitError|quota|credit balance|insufficient (balance|credit)|usage limit|budget has",
        _RATE_LIMIT,
        "Lower defaults.concurrency or raise the quota, then re-run the job.",
    ),
    (
        r"AuthenticationError|PermissionDenied|(incorrect|invalid).{0,9}api.key|api key not valid",
        _REJECTED_KEY,
        "Replace the provider key in the job's secrets, then re-run the job.",
    ),
    (
        r"CERTIFICATE_VERIFY_FAILED",
        _UNTRUSTED,
        "Set SSL_CERT_FILE to a PEM file with your company's authority and the public ones.",
    ),
    (
        r"No module named|Google Cloud SDK not found",
        "the provider needs a package that is not installed",
        "Name it under 'extra-packages'. Vertex AI needs google-auth.",
    ),
    (
        r"output truncated",
        "answers were cut off at the token cap",
        "Raise defaults.max_tokens, or the prompt's max_tokens.",
    ),
    (
        r"^empty answer",
        "answers were filtered, or had neither text nor a tool call",
        "Check the provider's content filter. A reasoning model may need more max_tokens.",
    ),
    (
        r"ContextWindow|context.length",
        "prompts were too long for the model",
        "Shorten those examples, or choose a model with a larger context.",
    ),
    (
        r"NotFoundError|model_not_found|model.{0,80}(does not exist|not found|decommissioned)",
        "the provider does not know the model",
        "Check the model names in the config, and the provider's base URL.",
    ),
    (
        r"BadRequestError|ContentPolicy|UnprocessableEntity",
        "the provider refused the request",
        "Correct the examples or parameters that it refuses.",
    ),
    (
        r"Timeout|Connection|ServiceUnavailable|InternalServer|BadGateway|\b5\d\d\b",
        _OUTAGE,
        "Check its status and base URL, then re-run the job.",
    ),
    (r"evaluator error", "an evaluator failed", "Check its settings and its judge model."),
    (r"", _UNKNOWN, "Run the suite locally to see each error."),
)
_CLI_FIXES = (
    ("UTF-8 BOM", "Save the suite as UTF-8 without a byte order mark."),
    ("UnicodeDecodeError", "Save the suite and the prompts as UTF-8."),
    (_NO_KEY, "Set that variable. In a workflow, pass it from a secret, in env:."),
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


def _diagnosis(error: str) -> tuple[str, str]:
    return next((c, fix) for sign, c, fix in _PROVIDER_CAUSES if re.search(sign, error, re.I))


def lasting_cause(error: str) -> str:
    """Empty for an error that asking again may cure."""
    cause, _ = _diagnosis(error)
    return "" if cause in (_RATE_LIMIT, _OUTAGE, _UNKNOWN) else cause


def stalled(minutes: float) -> Incomplete:
    cause = f"no call finished for {minutes:g} minutes (stall-minutes), so the run was stopped"
    return Incomplete(cause, "Check the provider's status, then re-run the job.", repeats=True)


def over_cap(spent: float, cap: float, missing: str) -> Incomplete:
    cause = (
        f"stopped at ${spent:.4f} of live spend, over defaults.max_cost_usd of ${cap:g}, "
        f"with {missing} to go"
    )
    return Incomplete(cause, "Raise defaults.max_cost_usd, or shrink the suite.")


def unknown_cli(cause: str) -> ActionError:
    fix = "Leave out 'evalshift-version' to use the CLI that this action was tested with."
    return ActionError(f"this CLI release cannot be used: {cause}", fix)


def too_many_errors(tallies: Sequence[Tally], limit: float, note: str = "") -> Incomplete:
    worst = max(tallies, key=lambda tally: tally.failed_share)
    cause, fix = _diagnosis(worst.commonest_error)
    # Every suite uses the same models, so a dead key would waste the other model's calls again.
    repeats = cause == _REJECTED_KEY and worst.failed == worst.total
    return Incomplete(
        f"{worst}, over the max-error-rate of {limit * 100:g}%{note}; commonest cause: {cause}",
        fix,
        worst.commonest_error,
        repeats,
    )


def cli_reason(finished: Finished) -> str:
    """The CLI's output from its first error mark on, without the frame it draws."""
    marks = [i for i, line in enumerate(finished.lines) if line.lstrip().startswith(tuple("✗╭┌"))]
    told = list(finished.lines)[marks[0] if marks else -3 :]
    return redact("\n".join(filter(None, (line.strip(_FRAME) for line in told[:12]))))[:1500]


def _command_failed(finished: Finished, arguments: Sequence[str]) -> str:
    shown = arguments[: arguments.index("--runs-base")] if "--runs-base" in arguments else arguments
    return f"command failed ({finished.code}): {shlex.join(['evalshift', *shown])}"


def cli_failure(finished: Finished, arguments: Sequence[str]) -> ActionError:
    reason = cli_reason(finished)
    default = "Correct what the CLI reports. The same command shows it on your machine."
    fix = next((fix for sign, fix in _CLI_FIXES if sign in reason), default)
    return ActionError(_command_failed(finished, arguments), fix, reason)


def lacks_key(error: ActionError) -> bool:
    return _NO_KEY in error.evidence


def push_refusal(finished: Finished) -> Refusal | None:
    """The answer to a push, if sending it again would only get the same one."""
    reason = cli_reason(finished)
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
    return bool(re.search(r"HTTP 429|rate.limit|too many requests", cli_reason(finished), re.I))


def push_failure(finished: Finished, arguments: Sequence[str]) -> ActionError:
    fix = "The run is in .evalshift/runs. Deal with what the push reports, then re-run the job."
    return ActionError(_command_failed(finished, arguments), fix, cli_reason(finished))
