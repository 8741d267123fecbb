"""The conversation's options and the settings."""

from dataclasses import dataclass

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.choices import (
    Choose,
    ContextReport,
    GetOptions,
    Reload,
    ReportContext,
    SaveSettings,
)
from bandstand.runtime.api.commands.models import UseModel
from bandstand.runtime.api.commands.review import SetCheck
from bandstand.runtime.api.options import Options
from bandstand.runtime.engine.configuration import Configuration
from bandstand.runtime.engine.inspection import Inspection
from bandstand.runtime.team.team import Team


@dataclass
class ChoiceHandlers:
    """Changes the configuration, and prepares for the next turn where the change calls for that."""

    team: Team
    configuration: Configuration
    inspection: Inspection

    @handles
    def choose(self, command: Choose) -> None:
        changes = dict(command.changes)
        if changes.get("agent"):  # Its id is what is remembered, since its name may be edited.
            changes["agent"] = self.configuration.choices.library.agent(changes["agent"]).id
        self.configuration.choose(**changes)
        if changes.keys() & {"agent", "persona", "model"}:
            self.inspection.warm_up()

    @handles
    def use_model(self, command: UseModel) -> None:
        name, configuration = command.name, self.configuration
        configuration.choose(model=name, **({"api_base": command.address} if command.address else {}))
        configuration.save_settings(model=name, apiBase=configuration.choices.api_base(name))
        self.inspection.warm_up()

    @handles
    def get_options(self, command: GetOptions) -> Options:
        return self.configuration.choices.options

    @handles
    def set_check(self, command: SetCheck) -> None:
        self.configuration.set_check(command.command)

    @handles
    def reload(self, command: Reload) -> None:
        self.configuration.reload()

    @handles
    def save_settings(self, command: SaveSettings) -> None:
        self.configuration.save_settings(**command.changes)

    @handles
    def report_context(self, command: ReportContext) -> ContextReport:
        return self.inspection.report(self.team.find(command.agent))
