"""The open conversation as a whole."""

from dataclasses import dataclass

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.conversations import Export, Fork, Rename
from bandstand.runtime.api.state import Facts
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import one_line, well_formed
from bandstand.runtime.engine.journal import Journal
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.store.log import ConversationLog, new_conversation_id
from bandstand.runtime.team.team import Team


@dataclass
class ConversationHandlers:
    """Names, copies and exports the open conversation."""

    team: Team
    journal: Journal

    @handles
    def rename(self, command: Rename) -> None:
        self.team.lead.update_state(Facts(title=one_line(command.title)))

    @handles
    def fork(self, command: Fork) -> str:
        if not self.journal.log.exists:
            raise BandstandError("There is nothing to fork yet.")
        copy_id = new_conversation_id()
        self.journal.log.copy_to(copy_id)
        return copy_id

    @handles
    async def export(self, command: Export) -> str:
        from bandstand.runtime.engine.export import as_atif, as_markdown

        if command.format == "markdown":
            return well_formed(as_markdown(self.journal.view))
        # ATIF is made from the log, which holds whole what the view shortens.
        if problem := self.journal.problem:
            raise BandstandError(
                f"ATIF is made from the saved conversation, which is behind ({problem}): export Markdown."
            )
        log = ConversationLog(self.journal.log.home, self.journal.log.id, self.team.lead.bench.folder)
        return (await THREADS.run(lambda: as_atif(log.id, log.read()))).decode()
