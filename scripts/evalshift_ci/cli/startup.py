"""Imports the engine without the work that a job may never need.

The hooks here change no request and no run file. Each saves at least a tenth of some job in the
benchmark. Those that reach deepest are used only with the locked release.
"""

import builtins
import gc
import os
import re
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

LOCK = Path(__file__).with_name("locks") / "cli.txt"

# These packages only pass names on. The one for webhooks derives classes from its own.
_POSTPONED = re.compile(r"openai\.(types|resources(?!\.webhooks))(\..+)?")


def load_engine(environment: str) -> Any:
    site.addsitedir(environment)
    is_locked = _is_locked(environment)
    with _without_collecting():
        if is_locked:
            sys.meta_path.insert(0, _PostponingFinder())
            # Most of litellm's models are never used, so none is built before it is.
            import_module("pydantic").BaseModel.model_config["defer_build"] = True
        _leave_cache_out()
        # A job that calls no model needs no litellm, and only a migration needs the statistics.
        with _put_off("litellm"):
            engine = import_module("evalshift_ci.cli.engine").Engine()
        with _put_off("numpy"), _put_off("scipy.stats"):
            import_module("evalshift_cli.analysis.statistics")
        if is_locked:
            _keep_compiled_report()
    return engine


def _is_locked(environment: str) -> bool:
    (version,) = re.findall(r"^evalshift==(\S+)", LOCK.read_text(encoding="utf-8"), re.MULTILINE)
    return Path(environment, f"evalshift-{version}.dist-info").is_dir()


@contextmanager
def _without_collecting() -> Iterator[None]:
    """An import makes a million lasting objects, and collecting among them is a third of it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@contextmanager
def _put_off(name: str) -> Iterator[None]:
    """Modules imported in this block get a stand-in, which imports the real one on first use."""
    stand_in = ModuleType(name)
    own = set(vars(stand_in))

    @cache
    def load() -> ModuleType:
        with _without_collecting():
            real = import_module(name)
        # The CLI sets some of litellm's options while it is being imported.
        for option in set(vars(stand_in)) - own - {"__getattr__"}:
            setattr(real, option, vars(stand_in).pop(option))
        return real

    vars(stand_in)["__getattr__"] = lambda attribute: getattr(load(), attribute)
    package, _, child = name.partition(".")
    sys.modules[package] = stand_in
    if child:
        sys.modules[package] = ModuleType(package)
        setattr(sys.modules[package], child, stand_in)
    try:
        yield
    finally:
        del sys.modules[package]


def _leave_cache_out() -> None:
    """The helper keeps the answers. The CLI's own cache would only import SQLAlchemy."""
    unused = sys.modules["evalshift_cli.cache.store"] = ModuleType("evalshift_cli.cache.store")
    vars(unused).update(CacheStore=None, cache_key=lambda **_: "")


def _keep_compiled_report() -> None:
    """The template is kept beside Python's compiled files, so that the Actions cache has it."""
    html = vars(import_module("evalshift_cli.reports.html"))
    folder = Path(html["__file__"]).with_name("__pycache__")
    if os.access(folder, os.W_OK):
        compiled = import_module("jinja2").FileSystemBytecodeCache(str(folder))
        html["Environment"] = partial(html["Environment"], bytecode_cache=compiled)


class _Postponed(NamedTuple):
    source: str
    name: str


class _PostponedSource:
    def __init__(self, source: str) -> None:
        self._source = source

    def __getattr__(self, name: str) -> _Postponed:
        return _Postponed(self._source, name)


class _PostponingLoader(SourceFileLoader):
    """Each relative `from … import` of a package waits until one of its names is asked for."""

    def exec_module(self, module: ModuleType) -> None:
        def importer(name: str, scope: Any, _: Any, names: Sequence[str], level: int) -> object:
            if names and level and name:
                return _PostponedSource("." * level + name)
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
        spec = PathFinder.find_spec(name, path) if _POSTPONED.fullmatch(name) else None
        if spec and spec.origin and spec.submodule_search_locations:
            spec.loader = _PostponingLoader(name, spec.origin)
        return spec
