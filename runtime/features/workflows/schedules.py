"""What the user chose when they scheduled a workflow, and what its runs need that cron does not give them."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from bandstand.runtime.approvals.rules import ProjectFile
from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.records import Record
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.features.workflows import crontab_lines
from bandstand.runtime.features.workflows.history import History
from bandstand.runtime.llm.providers import PROVIDERS, find_key, key_variable, provider_of, stored_keys

# These say where the settings are, so they must be on the line itself.
_FOLDER_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME")
# These say which programs run and which server is called. Without an address, a key could go to another server.
_KEPT_VARIABLES = re.compile(r"PATH|LANG|LC_ALL|VIRTUAL_ENV|SSL_CERT_FILE|OLLAMA_HOST|\w+_(API_BASE|BASE_URL)")


class Schedule(Record):
    """It is kept in the project's file in the settings folder. The names are a stored format."""

    cron: str = ""
    # The file that was scheduled. Another that takes its name does not take its schedule.
    path: str = ""
    # No later edit of a file raises it.
    cap: float = 0.0
    # What the workflow, its agent or the settings gave then, so that a later edit can be told from it.
    cap_in_files: float | None = None
    # The flags of `run` that were given, by the names of their parameters.
    flags: Mapping[str, Any] = MappingProxyType({})
    environment: Mapping[str, str] = MappingProxyType({})


class Schedules:
    """The schedules of one project. Each is a record, and a line of the crontab that starts a run from it."""

    def __init__(self, home: Home, project: Path) -> None:
        self._home, self._project = home, project
        self._file = ProjectFile(home, project)

    def get(self, name: str) -> Schedule | None:
        stored = self._stored().get(name.casefold())
        return Schedule.read(stored) if isinstance(stored, dict) else None

    def add(self, name: str, schedule: Schedule, program: Path, folder: Path) -> None:
        log = History(self._home, self._project, name).log
        make_private_folder(log.parent)
        log.touch(mode=0o600)
        if os.environ.get("BANDSTAND_HOME"):
            variables = {"BANDSTAND_HOME": str(self._home.settings)}
        else:
            variables = {each: os.environ[each] for each in _FOLDER_VARIABLES if os.environ.get(each)}
        assignments = "".join(f"{each}={shlex.quote(value)} " for each, value in variables.items())
        run = shlex.join([str(program), "workflow", "run", name, "--scheduled"])
        command = f"(cd {shlex.quote(str(folder))} && {assignments}{run}) >/dev/null 2>>{shlex.quote(str(log))}"
        before = self._stored()
        self._file.update(schedules=before | {name.casefold(): dict(schedule)})
        try:
            crontab_lines.install(self._home, self._project, name, schedule.cron, command)
        except BaseException:
            self._file.update(schedules=before)
            raise

    def remove(self, name: str) -> bool:
        """Returns whether it had a line. Its file need not exist any more."""
        had_line = crontab_lines.remove(self._home, self._project, name)
        if (stored := self._stored()).pop(name.casefold(), None):
            self._file.update(schedules=stored)
        return had_line

    def _stored(self) -> dict[str, Any]:
        stored = self._file.read().get("schedules")
        return stored if isinstance(stored, dict) else {}


def environment_to_keep() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.fullmatch(name)}


def what_cron_will_lack(choices: Choices) -> Iterator[str]:
    """A warning for each thing that would keep a scheduled run from working."""
    home, provider = choices.library.home, provider_of(choices.model)
    key, stored = find_key(provider, home), stored_keys(home).get(provider)
    remedy = f"Save it with /login {provider} in the chat." if provider in PROVIDERS else "Set it in your crontab."
    if key and not stored:
        yield f"The key {key_variable(provider)} is only in this shell, and cron will not have it. {remedy}"
    elif key != stored:
        yield f"Scheduled runs will use the key that /login saved, and not this shell's {key_variable(provider)}."
    elif not key and provider in PROVIDERS and not choices.api_base(choices.model):
        yield f"There is no key for {provider}. {remedy}"
    if not choices.llm().info.price:
        yield f'{choices.model} has no known price, so a run under a cap will fail. Set one under "models".'
    if lost := [name for name in choices.library.settings.pass_env if name in os.environ]:
        yield f"Cron will not have these variables of passEnv: {', '.join(lost)}. Set them in your crontab."
    if not crontab_lines.is_cron_running():
        yield "No cron is running, so nothing will start it. On Debian or Ubuntu: sudo systemctl enable --now cron"
