"""The whole chat: the app, with its commands."""

import re
from importlib import import_module

from bandstand.app.chat_app import ChatApp
from bandstand.app.command_list import COMMANDS, find_command
from bandstand.runtime.api.commands.turns import RunCommand
from bandstand.runtime.api.view import AgentView
from bandstand.runtime.base.text import suggestion


class Application(ChatApp, inherit_bindings=False):
    """Finds the function behind what the user entered or pressed. Each command's module loads when first used."""

    def run_typed(self, text: str) -> None:
        chat, status = self.chat, self.view.status
        first, *rest = text.split(maxsplit=1)
        argument = rest[0].strip() if rest else ""
        child = next((each for each in self.view.subagents() if f"@{each.name}" == first), None)
        skills_and_prompts = [*status.skills, *status.prompts]
        if text.startswith("!") and text[1:].strip():
            self._run_in_shell(text)
        elif child and argument:
            chat.send(argument, child)
            self.notify(f"Sent to {child.name}.")
        elif text.startswith("/") and (command := find_command(first[1:])):
            self.run_function(command.function, argument)
        elif re.match(r"/[\w-]+(\s|$)", text) and status and first[1:] not in skills_and_prompts:
            names = [*skills_and_prompts, *(each.name for each in COMMANDS)]
            hint = suggestion(first, (f"/{name}" for name in names))
            self.notify(f"There is no command {first}.{hint} To send it as text, put a space first.", severity="error")
            chat.composer.set_draft(text)
        elif status and not status.model:
            chat.composer.set_draft(text)
            self.run_function("models:setup", "")
        else:
            chat.send(text)

    def run_function(self, function: str, argument: str) -> None:
        module, _, name = function.partition(":")
        command = getattr(import_module(f"bandstand.app.commands.{module}"), name)
        self.spawn(command(self, argument))

    def order(self, verb: str, child: AgentView) -> None:
        from bandstand.app.commands.team import order

        order(self, verb, child)

    def _run_in_shell(self, text: str) -> None:
        self.chat.view_agent(self.view.lead)
        self.chat.transcript.go_to(None)
        if re.fullmatch(r"!\s*cd\b[^;&|]*", text):
            self.notify("Each ! command has a shell of its own, so cd does not last. Ask the agent to change folder.")
        self.do(RunCommand(text[1:].strip()), unsent=text)
