"""An entry under `prompts:`: the messages that a model is sent, or a command that answers."""

import ast
import re
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalshift_ci.fields import Fields
from evalshift_ci.project.config import Config, as_number, timeout_of
from evalshift_ci.project.files import YAML_SUFFIXES, Mistake, Reader, parse_json
from evalshift_ci.project.templates import Template, lacks_input

_COMMAND_KEYS = ("command", "serve", "base_setup", "timeout")
_TEXT_KEYS = ("content", "path", "variable", "system", "parameters", "max_tokens", "detection")
_OUR_KEYS = (*_COMMAND_KEYS, "system", "parameters")
PROMPT_KEYS = ("id", "variables", *_COMMAND_KEYS, *_TEXT_KEYS)
_ROLES = ("system", "developer", "user", "assistant", "tool")
# These would steer litellm and not the model. An address could carry the provider's key away.
_NOT_A_PARAMETER = re.compile(
    r"model|messages|tools|functions|n|organization|deployment_id|extra_query|allowed_openai_params"
    r"|(api|aws|azure|vertex|mock|litellm|ssl)?_.*|stream.*|.*(timeout|retries|drop_params)"
    r"|.*(url|endpoint|host|header|credential|callback|fallback|proxy|llm_provider|model_list).*"
)


@dataclass(frozen=True)
class Command:
    run: str
    serve: str
    base_setup: str
    seconds: float


@dataclass(frozen=True, eq=False)
class Prompt:
    """`messages` hold a `Template` wherever they have text. `entry` is as the CLI takes it."""

    id: str
    entry: Mapping[str, Any]
    variables: tuple[str, ...] = ()
    command: Command | None = None
    messages: tuple[Mapping[str, Any], ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int = 0
    source: str = ""  # its file, and the variable in it
    unsent: Mapping[str, Any] = field(default_factory=dict)  # the rest of a chat's file

    @property
    def text(self) -> str:
        """All that it says, for showing an edit."""
        if self.command:
            return self.command.run
        said = [(m["role"], _each_text(m.get("content"), lambda t: t.text)) for m in self.messages]
        return "\n".join(str(text) if role == "user" else f"{role}: {text}" for role, text in said)

    def fill(self, inputs: Mapping[str, Any]) -> list[dict[str, Any]]:
        for name in (name for name in self.variables if name not in inputs):
            raise lacks_input(name)
        return [
            {**message, "content": _each_text(message.get("content"), lambda t: t.fill(inputs))}
            for message in self.messages
        ]


def _each_text(content: Any, change: Callable[[Any], Any]) -> Any:
    """A message's content is a text, or a list of parts of which some are text."""
    if isinstance(content, list):
        return [{**p, "text": change(p["text"])} if "text" in Fields(p) else p for p in content]
    return change(content) if isinstance(content, str | Template) else content


def read_prompt(entry: Fields, config: Config, reader: Reader, names: Collection[str]) -> Prompt:
    """`names` are the inputs that the suite has."""
    variables = tuple(entry.strings("variables"))
    if "command" in entry:
        command = _command(entry)
        return Prompt(entry.raw("id"), for_cli(entry, command.run), variables, command)
    for key in (key for key in _COMMAND_KEYS if key in entry):
        raise Mistake(f"{key} has no meaning without command", "Remove it, or add command.")
    written, unsent = _messages(entry, config.folder, reader)
    if entry.values.get("system") is not None:
        written.insert(0, {"role": "system", "content": _system(entry, config.folder, reader)})
    prompt = Prompt(
        id=entry.raw("id"),
        entry={},
        variables=variables,
        messages=tuple(
            {**m, "content": _each_text(m.get("content"), lambda t: Template(str(t), names))}
            for m in written
        ),
        parameters=_parameters(entry),
        max_tokens=_max_tokens(entry, config),
        source=entry.raw("path") and f"{entry.raw('path')} {entry.raw('variable')}",
        unsent=unsent,
    )
    return replace(prompt, entry=for_cli(entry, prompt.text))


def _max_tokens(entry: Fields, config: Config) -> int:
    """The CLI refuses an infinite number, and says so better than a crash here would."""
    return int(min(abs(as_number(entry, "max_tokens") or config.number("max_tokens")), sys.maxsize))


def for_cli(entry: Fields, text: str) -> dict[str, Any]:
    """An entry that the plain CLI accepts stays as it is. A push uploads only a text's hash."""
    kept = {key: value for key, value in entry.values.items() if key not in _OUR_KEYS}
    is_plain = entry.raw("variable" if entry.raw("detection") == "python_string" else "content")
    if "detection" in entry and is_plain and kept == entry.values:
        return kept
    kept = {key: value for key, value in kept.items() if key not in ("path", "variable")}
    return kept | {"detection": "manual", "content": text or "unread"}


def _command(entry: Fields) -> Command:
    for key in (key for key in _TEXT_KEYS if key in entry):
        raise Mistake(f"it has both command and {key}", "Keep one. A command sets its own prompt.")
    run, serve, setup = (command_text(entry, key) for key in _COMMAND_KEYS[:3])
    return Command(run, serve, setup, timeout_of(entry))


def command_text(entry: Fields, key: str) -> str:
    if (key in entry or key == "command") and not entry.raw(key).strip():
        raise Mistake(f"{key} is not a line for bash", f'Write it as in {key}: "node ask.js".')
    return entry.raw(key)


def _parameters(entry: Fields) -> Mapping[str, Any]:
    parameters = entry["parameters"]
    is_map = isinstance(entry.values.get("parameters"), dict | None)
    if not (is_map and isinstance(parameters.values.get("extra_body", {}), dict)):
        raise Mistake("parameters is not a map", "Write it as in parameters: {temperature: 0.2}.")
    names = *parameters.values, *parameters["extra_body"].values
    for name in filter(_NOT_A_PARAMETER.fullmatch, names):
        fix = "Set the model under defaults, tools in the examples, and keys and addresses in env."
        raise Mistake(f"'{name}' cannot be set under parameters", fix)
    return parameters.values


def _messages(entry: Fields, folder: Path, reader: Reader) -> tuple[list[Any], Mapping[str, Any]]:
    """The messages, and what else their file holds."""
    if bool(entry.raw("content")) is bool(entry.raw("path")):
        fix = "Give one of them. In YAML, put quotes round a content that starts with a brace."
        raise Mistake("it needs a text under content, or a path, or a command", fix)
    path = folder / entry.raw("path")
    text = entry.raw("content") or _file_text(entry, folder, reader)
    value = None
    if entry.raw("path") and path.suffix.lower() == ".json":
        value = parse_json(path, text)
    elif entry.raw("path") and path.suffix.lower() in YAML_SUFFIXES:
        value, _ = reader.yaml(path, text)
    if isinstance(value, list):
        value = {"messages": value}
    if "messages" not in (chat := Fields(value)):
        return [{"role": "user", "content": text}], {}
    _check_chat(f"'{path.as_posix()}'", chat.objects("messages"))
    return chat.sequence("messages"), {k: v for k, v in chat.values.items() if k != "messages"}


def _check_chat(name: str, messages: Sequence[Fields]) -> None:
    fix = f"Write each message as in {{role: user, content: ...}}. Roles: {', '.join(_ROLES)}."
    for number, message in enumerate(messages, 1):
        if message.raw("role") not in _ROLES:
            raise Mistake(f"{name}, message {number}: it has no known role", fix)
        if not (isinstance(message.values.get("content"), str | list) or "tool_calls" in message):
            raise Mistake(f"{name}, message {number}: its content is not a text", fix)
    if not any(message.raw("role") == "user" for message in messages):
        raise Mistake(f"{name} has no message from the user", fix)


def _system(entry: Fields, folder: Path, reader: Reader) -> str:
    text, named = entry.raw("system"), entry["system"]
    if named.raw("path") and set(named.values) <= {"path", "variable"}:
        return _file_text(named, folder, reader)
    is_path = re.fullmatch(r"[\w.:/-]+\.[a-z]+", text)
    if is_path or not text:
        what = "system is the name of a file" if is_path else "system is not a text or a path"
        raise Mistake(what, "Write the text itself, or as in system: {path: rules.md}.")
    return text


def _file_text(entry: Fields, folder: Path, reader: Reader) -> str:
    path, variable = folder / entry.raw("path"), entry.raw("variable")
    text = reader.text(path)
    if variable:
        return _python_string(path, text, variable)
    if path.suffix == ".py":
        raise Mistake(f"'{path.as_posix()}' is Python", "Name its string, as in variable: PROMPT.")
    if not text.strip():
        raise Mistake(f"'{path.as_posix()}' is empty", "Write the prompt in it.")
    return text


def _python_string(path: Path, source: str, variable: str) -> str:
    """The file is parsed and never run, so the last thing done to the name must set it whole."""
    name = f"'{path.as_posix()}'"
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Mistake(f"{name}, line {getattr(error, 'lineno', 1)}: not valid Python") from None
    fix = "Make it one plain string, or use command: to run the code that builds it."
    for statement in reversed(statements):
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=found)], value=ast.Constant(value=str(text)))
                | ast.AnnAssign(target=ast.Name(id=found), value=ast.Constant(value=str(text)))
            ) if found == variable:
                return text
        if _sets(statement, variable):
            how = "extended with +=" if isinstance(statement, ast.AugAssign) else "built by code"
            what = f"{variable} is {how}, and the file is never run"
            raise Mistake(what, fix).at(f"{name}, line {statement.lineno}")
    raise Mistake(f"{name} does not set {variable}", "Correct variable: in the config.")


def _sets(statement: ast.stmt, variable: str) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return any(isinstance(n, ast.Global) and variable in n.names for n in ast.walk(statement))
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return any(name.id == variable and isinstance(name.ctx, ast.Store) for name in names)
