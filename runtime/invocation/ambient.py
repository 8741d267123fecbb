"""What a run takes from its surroundings: a backend, a REPL, and scoped inputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.exceptions import NoModelError
from bandstand.runtime.hooks.events import Config
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.repl.base import BaseREPL
from bandstand.runtime.repl.python_repl import PythonREPL

scoped_inputs: ContextVar[Mapping[str, Any]] = ContextVar("scoped_inputs", default=MappingProxyType({}))
_overrides: ContextVar[tuple["ConfigOverride", ...]] = ContextVar("overrides", default=())
_configured: dict[str, Any] = {}
_UNCHANGED: Any = object()


class ConfigOverride:
    """Replaces components for the runs in a `with` block or, passed to `invoke` by position, for that one run."""

    def __init__(self, *, llm: BaseLLM | None = None, repl: BaseREPL | None = None) -> None:
        if not isinstance(llm, BaseLLM | None):
            raise TypeError(f'llm takes a backend, such as LiteLLM(model="openai/gpt-5-mini"); got {_kind(llm)}.')
        if not isinstance(repl, BaseREPL | None):
            raise TypeError(f"repl takes PythonREPL(...) or SandboxREPL(...); got {_kind(repl)}.")
        self.llm, self.repl = llm, repl

    def __enter__(self) -> Self:
        _overrides.set((*_overrides.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        active = _overrides.get()
        last = max((at for at, each in enumerate(active) if each is self), default=len(active))
        _overrides.set(active[:last] + active[last + 1 :])


def configure(*, llm: BaseLLM | None = _UNCHANGED, repl: BaseREPL | None = _UNCHANGED) -> None:
    """Replace components for the whole process. None brings the default back."""
    given = {name: value for name, value in (("llm", llm), ("repl", repl)) if value is not _UNCHANGED}
    checked = ConfigOverride(**given)  # type: ignore[arg-type]
    _configured.update({name: getattr(checked, name) for name in given})


@contextmanager
def scope(**inputs: Any) -> Iterator[None]:
    """Give these inputs to every run in the block, nested ones too."""
    token = scoped_inputs.set({**scoped_inputs.get(), **inputs})
    try:
        yield
    finally:
        scoped_inputs.reset(token)


async def config_for(own: Sequence[ConfigOverride]) -> Config:
    """A run's components: from the nearest override, else from `configure`, else the defaults."""
    nearest_first = (*_overrides.get(), *own)[::-1]
    llm = next((each.llm for each in nearest_first if each.llm), _configured.get("llm"))
    repl = next((each.repl for each in nearest_first if each.repl), _configured.get("repl"))
    if llm and not llm.model and hasattr(llm, "api_key"):
        raise NoModelError(f'{type(llm).__name__} was given no model: pass one, as in model="openai/gpt-5-mini".')
    return Config(llm or await THREADS.run(_default_llm), repl or PythonREPL())


def _default_llm() -> BaseLLM:
    """The model that the chat would use."""
    from bandstand.runtime.api.options import Options
    from bandstand.runtime.base.home import Home
    from bandstand.runtime.config.choices import Choices
    from bandstand.runtime.config.extensions import load_plugins
    from bandstand.runtime.config.library import Library

    library = Library(Home.find(), Path.cwd())
    load_plugins(library.settings, library.home)
    return Choices(library, Options()).llm()


def _kind(value: object) -> str:
    """Describe a wrong argument by its type alone, since its value might be an API key."""
    return f"the class {value.__name__} itself" if isinstance(value, type) else f"a {type(value).__name__}"
