"""Imports the CLI without the work that a job never needs.

Every hook into a library's private parts is in this file. They apply only to the locked release,
whose dependencies are locked with it, and change no request and no run file.
"""

import builtins
import gc
import os
import pickle
import re
import site
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

LOCK = Path(__file__).with_name("locks") / "cli.txt"

# Modules, and those of their `from … import` statements that wait until a name is asked for.
_POSTPONED = {
    # These only pass names on, except that webhooks derives classes from its own.
    r"openai\.(types|resources(?!\.webhooks))(\..+)?\.__init__": r"\..+",
    r"evalshift_cli\.cache\.store": r"sqlalchemy.*|evalshift_cli\.cache\.schema",
    r"evalshift_cli\.analysis\.statistics": r"scipy",
}

# Answers one pickled call of scipy.stats after another, until its stdin closes.
_STATISTICIAN = """
import gc, pickle, site, sys
gc.disable()
site.addsitedir(sys.argv[1])
from scipy import stats
gc.freeze()
gc.enable()
while True:
    name, arguments, options = pickle.load(sys.stdin.buffer)
    result = getattr(stats, name)(*arguments, **options)
    pickle.dump((result.statistic, result.pvalue), sys.stdout.buffer)
    sys.stdout.flush()
"""


def load_cli(environment: str, *, will_fork: bool = False) -> Callable[[], object]:
    """Returns the `evalshift` command. With `will_fork`, it depends on no second process."""
    site.addsitedir(environment)
    # The import makes a million lasting objects; collecting among them is a third of its time.
    gc.disable()
    (entry_point,) = entry_points(group="console_scripts", name="evalshift")
    if _is_locked(environment) and entry_point.module.startswith("evalshift_cli."):
        cli = _load_with_hooks(entry_point.load, None if will_fork else environment)
    else:
        cli = entry_point.load()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    return cli


def _is_locked(environment: str) -> bool:
    (version,) = re.findall(r"^evalshift==(\S+)", LOCK.read_text(encoding="utf-8"), re.MULTILINE)
    return Path(environment, f"evalshift-{version}.dist-info").is_dir()


def _load_with_hooks(load: Callable[[], Any], environment: str | None) -> Callable[[], object]:
    statistics = _Statistics(environment)
    _postpone_imports()
    _postpone_validators()
    app = load()
    _globals("evalshift_cli.analysis.statistics")["stats"] = statistics
    _leave_cache_closed()
    _keep_compiled_report()
    _skip_success_logging()
    # Calling the app itself would build the tree of all commands again for each one.
    command: Callable[[], object] = import_module("typer.main").get_command(app)
    return command


def _globals(module: str) -> dict[str, Any]:
    return vars(import_module(module))


def _postpone_imports() -> None:
    sys.meta_path.insert(0, _PostponingFinder())


def _postpone_validators() -> None:
    """Of 1,400 models, a run uses a few dozen."""
    import_module("pydantic").BaseModel.model_config["defer_build"] = True


def _keep_compiled_report() -> None:
    """Beside Python's own compiled files, so that the Actions cache carries it."""
    html = _globals("evalshift_cli.reports.html")
    folder = Path(html["__file__"]).with_name("__pycache__")
    if os.access(folder, os.W_OK):
        compiled = import_module("jinja2").FileSystemBytecodeCache(str(folder))
        html["Environment"] = partial(html["Environment"], bytecode_cache=compiled)


def _skip_success_logging() -> None:
    """litellm prepares a record of each call for callbacks, and the CLI registers none."""
    _globals("litellm.utils")["_dispatch_success_logging"] = lambda *_, **__: None


class _Postponed(NamedTuple):
    source: str
    name: str


class _PostponedSource:
    def __init__(self, source: str) -> None:
        self._source = source

    def __getattr__(self, name: str) -> _Postponed:
        return _Postponed(self._source, name)


class _PostponingLoader(SourceFileLoader):
    sources = ""

    def exec_module(self, module: ModuleType) -> None:
        def importer(name: str, scope: Any, _: Any, names: Sequence[str], level: int) -> object:
            source = "." * level + name
            if names and re.fullmatch(self.sources, source):
                return _PostponedSource(source)
            return __import__(name, scope, None, names, level)

        namespace = vars(module)
        own_builtins = namespace["__builtins__"] = vars(builtins) | {"__import__": importer}
        super().exec_module(module)
        own_builtins["__import__"] = __import__
        waiting = {name: it for name, it in namespace.items() if type(it) is _Postponed}
        submodules = {source.partition(".")[2].partition(".")[0] for source, _ in waiting.values()}

        def fetch(name: str) -> object:
            if name not in waiting:
                if name in submodules and "__path__" in namespace:
                    return import_module(f"{module.__name__}.{name}")
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            source, original = waiting[name]
            plain = source.lstrip(".")
            found = __import__(plain, namespace, None, [original], len(source) - len(plain))
            return namespace.setdefault(name, getattr(found, original))

        for name in waiting:
            del namespace[name]
        namespace |= {"__getattr__": fetch, "__dir__": lambda: [*namespace, *waiting]}


class _PostponingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(("openai", "evalshift_cli")):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            file = f"{name}.__init__" if spec.submodule_search_locations else name
            for pattern, sources in _POSTPONED.items():
                if re.fullmatch(pattern, file):
                    loader = spec.loader = _PostponingLoader(name, spec.origin)
                    loader.sources = sources
        return spec


def _leave_cache_closed() -> None:
    """The helper keeps the answers, but a run would still import SQLAlchemy to open the cache."""

    async def nothing(*_: object, **__: object) -> None:
        return None

    async def empty(*_: object, **__: object) -> SimpleNamespace:
        return SimpleNamespace(get=nothing, put=nothing, close=nothing)

    import_module("evalshift_cli.cache.store").CacheStore.open = empty


class _Statistics:
    """Stands in for `scipy.stats`, which a second process imports on another core.

    A thread would hold the interpreter's lock while the models' latency is being measured.
    """

    def __init__(self, environment: str | None) -> None:
        self._process = None
        if environment:
            with suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _STATISTICIAN, environment],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )

    def __getattr__(self, name: str) -> object:
        return partial(self._test, name)

    def _test(self, name: str, /, *arguments: object, **options: object) -> object:
        if (process := self._process) and process.stdin and process.stdout:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                pickle.dump((name, arguments, options), process.stdin)
                process.stdin.flush()
                statistic, pvalue = pickle.load(process.stdout)
                return SimpleNamespace(statistic=statistic, pvalue=pvalue)
        # Whatever ended that process is raised here, where the CLI can handle it.
        self._process = None
        return getattr(import_module("scipy.stats"), name)(*arguments, **options)
