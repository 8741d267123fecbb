"""What a run takes from its surroundings: a backend, a REPL, a protocol, and scoped inputs."""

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
from bandstand.runtime.repl.protocol import DEFAULT_PROTOCOL, CodeOnlyProtocol
from bandstand.runtime.repl.python_repl import PythonREPL

scoped_inputs: ContextVar[Mapping[str, Any]] = ContextVar("scoped_inputs", default=MappingProxyType({}))
_overrides: ContextVar[tuple["ConfigOverride", ...]] = ContextVar("overrides", default=())
_configured: dict[str, Any] = {}
_UNCHANGED: Any = object()


class ConfigOverride:
    """Replaces components for the runs in a `with` block or, passed to `invoke` by position, for that one run."""

    def __init__(
        self, *, llm: BaseLLM | None = None, repl: BaseREPL | None = None, protocol: CodeOnlyProtocol | None = None
    ) -> None:
        if not isinstance(llm, BaseLLM | None):
            raise TypeError(f'llm takes a backend, such as LiteLLM(model="openai/gpt-5-mini"); got {_kind(llm)}.')
        if not isinstance(repl, BaseREPL | None):
            raise TypeError(f"repl takes PythonREPL(...) or SandboxREPL(...); got {_kind(repl)}.")
        if not isinstance(protocol, CodeOnlyProtocol | None):
            raise TypeError(f"protocol takes CodeOnlyProtocol(...); got {_kind(protocol)}.")
        self.llm, self.repl, self.protocol = llm, repl, protocol

    def __enter__(self) -> Self:
        _overrides.set((*_overrides.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        active = _overrides.get()
        last = max((at for at, each in enumerate(active) if each is self), default=len(active))
        _overrides.set(active[:last] + active[last + 1 :])


def configure(
    *,
    llm: BaseLLM | None = _UNCHANGED,
    repl: BaseREPL | None = _UNCHANGED,
    protocol: CodeOnlyProtocol | None = _UNCHANGED,
) -> None:
    """Replace components for the whole process. None brings the default back."""
    components = {"llm": llm, "repl": repl, "protocol": protocol}
    given = {name: value for name, value in components.items() if value is not _UNCHANGED}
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
    llm = _nearest("llm", own)
    if llm and not llm.model and hasattr(llm, "api_key"):
        raise NoModelError(f'{type(llm).__name__} was given no model: pass one, as in model="openai/gpt-5-mini".')
    return _config_with(llm or await THREADS.run(_default_llm), own)


def get_config() -> Config:
    """The components that a run would use if it started here. If no model is to be had, its `llm` names none."""
    try:
        return _config_with(_nearest("llm") or _default_llm())
    except NoModelError:
        from bandstand.runtime.llm.litellm_backend import LiteLLM

        return _config_with(LiteLLM())


def _config_with(llm: BaseLLM, own: Sequence[ConfigOverride] = ()) -> Config:
    return Config(llm, _nearest("repl", own) or PythonREPL(), _nearest("protocol", own) or DEFAULT_PROTOCOL)


def _nearest(component: str, own: Sequence[ConfigOverride] = ()) -> Any:
    chosen = (getattr(each, component) for each in reversed((*_overrides.get(), *own)))
    return next(filter(None, chosen), _configured.get(component))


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
