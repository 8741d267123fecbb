"""`/init` and `/review`: each adds its brief, a Markdown file in this folder, to the user's message."""

from dataclasses import dataclass
from pathlib import Path

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import repository_root
from bandstand.runtime.base.text import count
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.feature import Attachment, Feature
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.team import Team

# Other tools' instructions, which count only in a folder that has no `AGENTS.md`.
STAND_INS = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", "GEMINI.md")


@dataclass(eq=False)
class Briefs(Feature):
    """Expands the built-in commands. It comes after the skills, so that a user's own of the same name wins."""

    project_root: Path
    team: Team
    equipment: Equipment

    async def expand(self, command: str, argument: str) -> Attachment | None:
        if command == "init":
            self._require("write_file", "/init needs an agent that can write files")
            return _brief("init", self._what_init_finds())
        if command == "review":
            self._require("spawn_subagent", "/review needs an agent that can start subagents")
            return _brief("review", await self._what_review_finds(argument))
        return None

    def _require(self, tool: str, problem: str) -> None:
        if tool not in self.equipment.tool_names(self.team.lead):
            raise BandstandError(f"{problem}, and this one has no {tool}. Choose another with /agent or /persona.")

    def _what_init_finds(self) -> str:
        root, file = self.team.lead.workspace.root, self.project_root / "AGENTS.md"
        if (root / file.name).exists():
            return (
                f"{file} exists. Edit it in place: keep its authors' rules and wording, correct what the project "
                "contradicts, and add only what is missing."
            )
        findings = f"The file to write is {file}, which does not exist yet."
        if replaced := [name for name in STAND_INS if (root / name).exists()]:
            findings += (
                f" Once it does, Bandstand will no longer read {', '.join(replaced)}. So carry over every rule there "
                "that still holds, apart from personal ones, and tell the user of any that you leave behind."
            )
        return findings

    async def _what_review_finds(self, argument: str) -> str:
        lead = self.team.lead
        workspace = lead.writes_in
        await workspace.recorder.settled()
        changed = await THREADS.run(workspace.changes.differences, list(workspace.changes.recorded))
        changed = [each for each in changed if not workspace.boundary.is_sensitive(workspace.root / each.path)]
        in_git = repository_root(self.project_root) is not None
        if not changed:
            if not (in_git or argument):
                raise BandstandError(
                    "There is nothing to review: this is no git repository, and the agents have changed no file. "
                    "Name what to review, as in /review src/cart.py."
                )
            return "The agents have changed no file in this conversation."
        diff = await THREADS.run(workspace.changes.diff, changed, backwards=False)
        result_id = await THREADS.run(lead.bench.results.keep, diff)
        return (
            f"The agents have changed {count(len(changed), 'file')} in this conversation. The reviewer can read that "
            f'diff with retrieve_tool_result(id="{result_id}"), whether or not it is in git.'
        )


def _brief(name: str, findings: str) -> Attachment:
    text = Path(__file__).with_name(f"{name}.md").read_text(encoding="utf-8").strip()
    return Attachment(f'<command name="/{name}">\n{text}\n\n{findings}\n</command>')
