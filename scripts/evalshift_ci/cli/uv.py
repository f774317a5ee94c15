"""Fetches the locked uv with pip, and runs it with pip's network settings and no others."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalshift_ci.errors import ActionError
from evalshift_ci.redaction import redact

LOCKS = Path(__file__).resolve().with_name("locks")
CLI_LOCK = LOCKS / "cli.txt"
CLI_REQUIREMENT = re.compile(r"^evalshift==(\S+).*\n(?:\s+--hash.*\n)*", re.MULTILINE)

# `python -m pip`, less the garbage collection that reading uv's 6,000 file names sets off.
# It loads its command first, and only then waits for more settings on stdin.
_PIP = """
import contextlib, gc, json, os, runpy, sys
gc.disable()
if "download" in sys.argv:
    with contextlib.suppress(Exception):
        import pip._internal.commands.download
    os.environ.update(json.load(sys.stdin))
runpy.run_module("pip", None, "__main__", True)
"""
_NETWORK_SETTINGS = (
    *("index-url", "extra-index-url", "no-index", "find-links", "keyring-provider"),
    *("proxy", "cert", "client-cert", "trusted-host", "timeout", "default-timeout", "retries"),
)
_UNTRUSTED = re.compile(r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate")
_CERTIFICATE_ADVICE = (
    "The package index's certificate is not trusted. In the step's 'env:', set SSL_CERT_FILE to "
    "a PEM file with your company's certificate authority and the public ones."
)
_NETWORK_ADVICE = (
    "Check that this Python has pip and reaches its package index with pip's settings."
)


def pinned_cli_version() -> str:
    (version,) = CLI_REQUIREMENT.findall(CLI_LOCK.read_text(encoding="utf-8"))
    return str(version)


@dataclass(frozen=True)
class Uv:
    program: Path
    folder: Path
    environment: Mapping[str, str] = field(repr=False)
    index_options: tuple[str, ...]
    options: tuple[str, ...] = ("--no-config",)

    def run(self, *arguments: str | Path) -> str:
        command = [self.program, *self.options, "--color=never", *arguments]
        return _run(command, self.folder, self.environment, f"uv {arguments[0]}")

    def pip(self, command: str, *arguments: str | Path) -> str:
        return self.run("pip", command, "--only-binary=:all:", *self.index_options, *arguments)


def fetch_uv(directory: Path, variables: Mapping[str, str]) -> Uv:
    """`directory` is also where pip and uv run, out of reach of the user's repository."""
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    environment = {
        name: value
        for name, value in variables.items()
        if not name.startswith(("UV_", "INPUT_")) and name not in ("VIRTUAL_ENV", "CONDA_PREFIX")
    }
    # The job's pins and guards for its own packages say nothing about ours.
    for_pip = {**environment, "PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_VIRTUALENV": "0"}
    for_pip["PIP_QUIET"] = "0"  # quiet pip lists no settings
    pip = [sys.executable, "-E", "-P", "-c", _PIP, "--disable-pip-version-check"]
    download = ["download", "--no-deps", "--no-cache-dir", "--only-binary=:all:"]
    download += ["--require-hashes", "--requirement", str(LOCKS / "uv.txt"), "--dest", "."]
    # uv's wheels suit any Python. Saying so spares an older pip 900 tags against each file name.
    download += ["--implementation=py", "--abi=none", "--python-version=3"]
    download += ["--ignore-requires-python"]
    settings: dict[str, str] = {}

    def settings_of_install() -> str:
        """`pip download` does not read the section `[install]`."""
        listing = _run([*pip, "config", "list"], directory, for_pip, "pip config")
        settings.update(_pip_settings(listing))
        names = (name for name in _NETWORK_SETTINGS if name in settings)
        variables = {f"PIP_{name.upper().replace('-', '_')}": settings[name] for name in names}
        if bundle := _join_certificates(directory, settings.get("cert", ""), environment):
            settings["cert"] = variables["PIP_CERT"] = variables["REQUESTS_CA_BUNDLE"] = bundle
        return json.dumps(variables)

    try:
        _run([*pip, *download], directory, for_pip, "pip download uv", settings_of_install)
    except ActionError as error:
        # `uv tool install` makes an environment with no pip.
        users_uv = shutil.which("uv", path=variables.get("PATH"))
        if "No module named pip" not in error.evidence or not users_uv:
            raise
        return Uv(Path(users_uv), directory, {**variables, "UV_PYTHON": sys.executable}, (), ())
    environment |= _uv_environment(settings, environment)
    environment |= {"UV_CACHE_DIR": str(directory / "cache"), "UV_PYTHON": sys.executable}
    offline = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return Uv(_unpack_uv(directory), directory, environment, ("--no-index",) if offline else ())


def _run(
    command: Sequence[str | Path],
    cwd: Path,
    env: Mapping[str, str],
    name: str,
    write_input: Callable[[], str] = str,
) -> str:
    """`write_input` is called while the program starts."""
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            output, errors = process.communicate(write_input())
        finally:
            process.kill()
    if process.returncode:
        cause = f"the install failed ({process.returncode}): {name}"
        said = redact(errors).strip()
        ends = said if len(said) <= 1500 else f"{said[:900]}\n…\n{said[-500:]}"
        advice = _CERTIFICATE_ADVICE if _UNTRUSTED.search(output + errors) else _NETWORK_ADVICE
        raise ActionError(cause, advice, ends)
    return output


def _join_certificates(directory: Path, pips_own: str, environment: Mapping[str, str]) -> str:
    """One file of every authority that the job names: pip and uv each read only some of them."""
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    named = dict.fromkeys([os.path.expanduser(pips_own), *(environment.get(n, "") for n in names)])
    contents = [Path(file).read_bytes() for file in named if os.path.isfile(file)]
    if not contents:
        return ""
    (directory / "trusted.pem").write_bytes(b"\n".join(contents))
    return str(directory / "trusted.pem")


def _unpack_uv(directory: Path) -> Path:
    (wheel_path,) = directory.glob("uv-*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        (member,) = (n for n in wheel.namelist() if n.endswith(("/scripts/uv", "/scripts/uv.exe")))
        program = directory / Path(member).name
        with wheel.open(member) as source, program.open("wb") as target:
            shutil.copyfileobj(source, target)
    wheel_path.unlink()
    program.chmod(0o755)
    return program


def _pip_settings(listing: str) -> dict[str, str]:
    """What `pip install` would use: the environment over `[install]` over `[global]`."""
    entries = re.findall(r"^(\S+?)\.([\w-]+)=(.*)$", listing, re.MULTILINE)
    return {
        key: ast.literal_eval(value)
        for wanted in ("global", "install", ":env:")
        for section, key, value in entries
        if section == wanted
    }


def _uv_environment(pip: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    def listed(key: str) -> list[str]:
        # pip passes over a local folder that is not there; uv would stop.
        return [
            place for place in pip.get(key, "").split() if "://" in place or Path(place).exists()
        ]

    has_keyring = shutil.which("keyring", path=environment.get("PATH"))
    uses_keyring = has_keyring and pip.get("keyring-provider") != "disabled"
    translated = {
        "UV_DEFAULT_INDEX": pip.get("index-url"),
        "UV_INDEX": " ".join(listed("extra-index-url")),
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's rule; the hashes keep it safe
        "UV_FIND_LINKS": ",".join(listed("find-links")),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "UV_HTTP_TIMEOUT": (pip.get("timeout") or pip.get("default-timeout", "")).partition(".")[0],
        "UV_KEYRING_PROVIDER": "subprocess" if uses_keyring else None,
        "UV_SYSTEM_CERTS": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "SSL_CERT_FILE": pip.get("cert"),
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "HTTP_PROXY": pip.get("proxy"),
        "HTTPS_PROXY": pip.get("proxy"),
    }
    return {name: value for name, value in translated.items() if value}
