"""Plugins and hooks named in the user's own `config.json`."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from types import ModuleType

from bandstand.runtime.base.home import Home
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.config.settings import Settings
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.hooks.base import Hook


def load_plugins(settings: Settings, home: Home) -> None:
    for name in settings.plugins:
        _import_module(name, home)


def load_extensions(settings: Settings, home: Home) -> list[Hook]:
    """Import the plugins, and make the hooks. A failure stops the start, since a hook may be a guard."""
    load_plugins(settings, home)
    hooks = []
    for entry in settings.hooks:
        path, arguments = (entry, {}) if isinstance(entry, str) else (entry.path, entry.args)
        module, _, name = path.rpartition(":" if ":" in path else ".")
        kind = getattr(_import_module(module, home), name, None) if module else None
        if not (isinstance(kind, type) and issubclass(kind, Hook)):
            raise ConfigError(f'"{path}" in config.json is not a Hook class. Write it as "module:Class".')
        try:
            hooks.append(kind(**arguments))
        except Exception as error:
            raise ConfigError(f'The hook "{path}" refused its args in config.json. {describe_error(error)}') from error
    return hooks


def set_up(hooks: Iterable[Hook], stack: AsyncExitStack) -> None:
    """Call each hook's `setup`, and have `stack` call its `teardown` on closing."""
    for hook in hooks:
        hook.setup()
        stack.push(partial(_tear_down, hook))


def _tear_down(hook: Hook, kind: object, error: BaseException | None, traceback: object) -> None:
    hook.teardown(error)


def _import_module(name: str, home: Home) -> ModuleType:
    """An installed module, or a `.py` file. A relative path starts at the settings, never at a project."""
    beside_settings = home.settings / f"{name}.py"
    try:
        if not name.endswith(".py") and not beside_settings.is_file():
            return importlib.import_module(name)
        path = home.settings / Path(name).expanduser() if name.endswith(".py") else beside_settings
        key = f"bandstand_plugin_{abs(hash(path))}"
        if key not in sys.modules:
            spec = importlib.util.spec_from_file_location(key, path)
            assert spec and spec.loader
            sys.modules[key] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[key])
            except BaseException:
                del sys.modules[key]
                raise
        return sys.modules[key]
    except Exception as error:
        raise ConfigError(f'Cannot import "{name}", which config.json names. {describe_error(error)}') from error
