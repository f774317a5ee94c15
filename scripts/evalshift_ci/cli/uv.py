"""Fetches the locked uv with pip, and runs it with pip's network settings and no others."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from evalshift_ci.errors import ActionError
from evalshift_ci.redaction import redact

LOCKS = Path(__file__).resolve().with_name("locks")
CLI_LOCK = LOCKS / "cli.txt"
CLI_REQUIREMENT = re.compile(r"^evalshift==(\S+).*\n(?:\s+--hash.*\n)*", re.MULTILINE)

# `python -m pip`, less the garbage collection that reading uv's 6,000 file names sets off.
_PIP = "import gc, runpy; gc.disable(); runpy.run_module('pip', None, '__main__', True)"
_NETWORK_ADVICE = (
    "Check that this Python has pip and reaches its package index with pip's settings."
)


def pinned_cli_version() -> str:
    (version,) = CLI_REQUIREMENT.findall(CLI_LOCK.read_text(encoding="utf-8"))
    return str(version)


@dataclass(frozen=True)
class Uv:
    program: Path
    environment: Mapping[str, str] = field(repr=False)
    index_options: tuple[str, ...]

    def run(self, *arguments: str | Path) -> str:
        command = [self.program, "--no-config", "--color=never", *arguments]
        return _run(command, self.program.parent, self.environment, f"uv {arguments[0]}")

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
    pip = [sys.executable, "-E", "-P", "-c", _PIP, "--disable-pip-version-check"]
    download = ["download", "--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:"]
    download += ["--require-hashes", "--requirement", str(LOCKS / "uv.txt"), "--dest", "."]
    # uv's wheels suit any Python. Saying so spares an older pip 900 tags against each file name.
    download += ["--implementation=py", "--abi=none", "--python-version=3"]
    download += ["--ignore-requires-python"]
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(_run, [*pip, "config", "list"], directory, for_pip, "pip config")
        _run([*pip, *download], directory, for_pip, "pip download uv")
        settings = _pip_settings(listing.result())
    environment |= _uv_environment(settings, environment)
    environment |= {"UV_CACHE_DIR": str(directory / "cache"), "UV_PYTHON": sys.executable}
    offline = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return Uv(_unpack_uv(directory), environment, ("--no-index",) if offline else ())


def _run(
    command: list[str | Path] | list[str], cwd: Path, env: Mapping[str, str], name: str
) -> str:
    done = subprocess.run(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        cause = f"the install failed ({done.returncode}): {name}"
        said = redact(done.stderr).strip()
        ends = said if len(said) <= 1500 else f"{said[:900]}\n…\n{said[-500:]}"
        raise ActionError(cause, _NETWORK_ADVICE, ends)
    return done.stdout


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

    bundle = pip.get("cert") or environment.get("REQUESTS_CA_BUNDLE")
    translated = {
        "UV_DEFAULT_INDEX": pip.get("index-url"),
        "UV_INDEX": " ".join(listed("extra-index-url")),
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's rule; the hashes keep it safe
        "UV_FIND_LINKS": ",".join(listed("find-links")),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "UV_HTTP_TIMEOUT": (pip.get("timeout") or pip.get("default-timeout", "")).partition(".")[0],
        "UV_SYSTEM_CERTS": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "SSL_CERT_FILE": bundle or environment.get("CURL_CA_BUNDLE"),
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "HTTP_PROXY": pip.get("proxy"),
        "HTTPS_PROXY": pip.get("proxy"),
    }
    return {name: value for name, value in translated.items() if value}
