"""Gets a prompt's `parameters` past litellm and into the request. It runs in the CLI's process."""

from typing import Any

Json = dict[str, Any]


def with_parameters(litellm: Any, options: Json, parameters: Json) -> Json:
    """litellm's arguments. It translates what it can, and the rest is sent as it was written.

    Left to itself, it would drop a parameter that it thinks the model lacks, and would obey one
    that has the name of a setting of its own.
    """
    try:
        model, provider, *_ = litellm.get_llm_provider(options["model"])
    except litellm.BadRequestError:  # The call will say that the provider is unknown.
        return options
    options, as_written = dict(options), Json()
    if "max_completion_tokens" in parameters:  # OpenAI refuses a request that has both limits.
        options.pop("max_tokens", None)
    for name, value in parameters.items():
        is_translated = _translates(litellm, model, provider, name, value)
        (options if is_translated else as_written)[name] = value
    body = as_written.pop("extra_body", {})
    if provider == "gemini" or (provider == "vertex_ai" and "gemini" in model):
        return options | {"extra_body": {"generationConfig": as_written} | body}
    if provider in ("openai", "azure", *litellm.openai_compatible_providers):
        return options | {"extra_body": as_written | body}
    # For the others, litellm passes on each argument that is not its own.
    as_written |= body
    own = {*litellm.types.utils.all_litellm_params} - {"metadata"}
    if kept := {name: as_written.pop(name) for name in own & as_written.keys()}:
        options["extra_body"] = kept
    return options | as_written | {"allowed_openai_params": list(as_written)}


def _translates(litellm: Any, model: str, provider: str, name: str, value: object) -> bool:
    if name not in (litellm.get_supported_openai_params(model, provider) or ()):
        return False
    try:
        with_it, without = (
            litellm.get_optional_params(
                model, custom_llm_provider=provider, drop_params=True, **given
            )
            for given in ({name: value}, {})
        )
    except Exception:  # It refuses the value, and will say so in the call.
        return True
    return value is None or bool(with_it != without)
