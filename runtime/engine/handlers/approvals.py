"""The policy and the rules."""

from dataclasses import dataclass

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.approvals import (
    ImportRules,
    ListOfferedRules,
    ListReadOnlyPrograms,
    ListRules,
    OfferedRule,
    RevokeRule,
    RuleInfo,
    SetPolicy,
)
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.approvals.programs import READ_ONLY
from bandstand.runtime.approvals.rules import Rule
from bandstand.runtime.base.home import short_path
from bandstand.runtime.config.permissions import find_permissions
from bandstand.runtime.engine.configuration import Configuration


@dataclass
class ApprovalHandlers:
    """Lets the user see and change what runs without asking."""

    policy: Policy
    configuration: Configuration

    @handles
    def set_policy(self, command: SetPolicy) -> None:
        self.configuration.set_policy(command.policy, answers_waiting=command.answers_waiting)

    @handles
    def list_rules(self, command: ListRules) -> list[RuleInfo]:
        self.policy.rules.reload()
        return [
            RuleInfo(scope, rule.kind, rule.value, rule.folder, str(rule))
            for scope, rules in self.policy.rules.by_scope.items()
            for rule in rules
        ]

    @handles
    def revoke(self, command: RevokeRule) -> None:
        rule = command.rule
        if rule.scope == "settings":
            listed = self.configuration.choices.library.settings.auto_approved_commands
            self.configuration.save_settings(autoApprovedCommands=[each for each in listed if each != rule.value])
        self.policy.rules.change(rule.scope, revoke=Rule(rule.kind, rule.value, rule.folder))

    @handles
    def list_offered_rules(self, command: ListOfferedRules) -> list[OfferedRule]:
        library = self.configuration.choices.library
        files = find_permissions(library.workspace) if library.settings.read_other_tools else []
        offered = {rule: short_path(file.source.path, library.workspace) for file in files for rule in file.rules}
        return [
            OfferedRule(RuleInfo("project", rule.kind, rule.value, rule.folder, str(rule)), file)
            for rule, file in offered.items()
            if rule not in self.policy.rules.of(rule.kind)
        ]

    @handles
    def import_rules(self, command: ImportRules) -> None:
        self.policy.rules.change("project", add=[Rule(each.kind, each.value, each.folder) for each in command.rules])

    @handles
    def list_read_only_programs(self, command: ListReadOnlyPrograms) -> list[str]:
        return list(READ_ONLY)
