"""How a local server would start, worked out without starting it."""

import io
import os
import shutil
from pathlib import Path

from bandstand.runtime.base.files import read_document
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.secrets import environment_without_secrets, is_secret_name, remember_secret
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.mcp.spec import ServerSpec


def launch_facts(spec: ServerSpec, workspace: Path) -> tuple[list[str], Path, dict[str, str]]:
    """The words, folder and environment for an expanded spec. It sees a key only if its `env` names it."""
    if "\0" in "".join(
        [spec.command, spec.cwd, spec.env_file, *spec.args, *spec.env, *spec.env.values()]
    ) or "=" in "".join(spec.env):
        raise ConfigError("Its entry holds a NUL, or an = in a variable's name: correct mcp.json.")
    folder = workspace / os.path.expanduser(spec.cwd)
    environment = environment_without_secrets() | _from_env_file(spec, workspace) | spec.env
    if not os.path.isdir(folder):
        raise ConfigError(f'The folder {short_path(folder)} does not exist: correct "cwd" in mcp.json.')
    command = os.path.expanduser(spec.command)
    program = shutil.which(folder / command if "/" in command else command, path=environment.get("PATH"))
    if not program:
        remedy = 'put its arguments under "args"' if " " in command else "install it, or give its whole path"
        raise ConfigError(f'The program "{spec.command}" was not found, or cannot be run: {remedy} in mcp.json.')
    return [os.path.abspath(program), *spec.args], folder, environment


def _from_env_file(spec: ServerSpec, workspace: Path) -> dict[str, str]:
    if not spec.env_file:
        return {}
    from dotenv import dotenv_values

    text = read_document(workspace / os.path.expanduser(spec.env_file))
    # The user's trust does not cover this file's text, so it may not draw on the keys in their environment.
    listed = dotenv_values(stream=io.StringIO(text), interpolate=False)
    values = {name: value for name, value in listed.items() if value is not None}
    for name, value in values.items():
        remember_secret(value if is_secret_name(name) else None)
    return values
