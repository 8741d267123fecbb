"""The body of a skill or a command, with its arguments filled in and its inserted commands picked out."""

import re
import shlex

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.config.skills import Skill
from bandstand.runtime.exceptions import BandstandError

MAX_INSERTED_COMMANDS = 30
_INSERT = re.compile(r"^```![ \t]*\n((?s:.+?))\n```[ \t]*$|(?<![^\s(\"'=:])!`([^`\n]+)`", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$(\d{1,3})(?!\d)|\$ARGUMENTS\b|\$\{CLAUDE_SKILL_DIR\}")
_WORD = re.compile(r"""(?<!\S)(?:"([^"]*)"|'([^']*)')(?!\S)|(\S+)""")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(['"]).*""", re.DOTALL)


@frozen
class Insert:
    """A command whose output belongs at this place. As text it is the command itself, not yet run."""

    command: str

    def __str__(self) -> str:
        return f"!`{self.command}`"


Part = str | Insert


def fill(skill: Skill, argument: str) -> list[Part]:
    """The commands are picked out first, so that nothing in an argument can become one."""
    values = _Values(skill, argument)
    before, after = skill.wrapping()
    parts: list[Part] = [before]
    at = 0
    for found in _INSERT.finditer(skill.body):
        parts += [values.in_text(skill.body[at : found.start()]), Insert(values.in_command(found[1] or found[2]))]
        at = found.end()
    if len(parts) > 2 * MAX_INSERTED_COMMANDS + 1:
        raise BandstandError(f"{skill.name} inserts more than {MAX_INSERTED_COMMANDS} commands. Remove some from it.")
    return [*parts, values.in_text(skill.body[at:]), after]


class _Values:
    """What each placeholder stands for in one use of a skill."""

    def __init__(self, skill: Skill, argument: str) -> None:
        self._skill, self._argument = skill, argument.strip()
        # Unlike the shell, this takes the apostrophe in "don't" as a letter.
        self._words = ["".join(groups) for groups in _WORD.findall(argument)]
        self._highest = max((int(found[2]) for found in _PLACEHOLDER.finditer(skill.body) if found[2]), default=0)

    def in_text(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            words = self._words_for(found)
            return self._argument if found[0] == "$ARGUMENTS" else found[0] if words is None else " ".join(words)

        return _PLACEHOLDER.sub(value, text)

    def in_command(self, command: str) -> str:
        """Each argument is quoted, so that the shell takes it as text."""

        def value(found: re.Match[str]) -> str:
            if (words := self._words_for(found)) is None:
                return found[0]
            if quote := "".join(_QUOTED.findall(command[: found.start()])):  # It stands inside an open quote.
                return f"{quote}{shlex.quote(' '.join(words))}{quote}"
            return shlex.join(words)

        return _PLACEHOLDER.sub(value, command)

    def _words_for(self, found: re.Match[str]) -> list[str] | None:
        """None leaves it as written: with no such argument, `$5` is more likely a price, or awk's."""
        if found[0] == "$ARGUMENTS":
            return self._words
        if not (found[1] or found[2]):
            return [str(self._skill.folder)]
        if found[2] and self._skill.first_argument and int(found[2]):
            # In opencode, a missing argument is empty, and the highest placeholder takes all that are left.
            number = int(found[2])
            return self._words[number - 1 : None if number == self._highest else number]
        index = int(found[1] or found[2])
        return self._words[index : index + 1] or None
