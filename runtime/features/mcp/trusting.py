"""Asking the user, on the card, whether a file's servers may run."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bandstand.runtime.api.updates import LEAD, Asked, Notice
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.mcp.config import ServerFile
from bandstand.runtime.features.mcp.consent import Consent
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.notices import Notices


@dataclass(eq=False)
class TrustQuestions:
    """Keeps one question open for each file that awaits an answer, and withdraws it when the file changes."""

    consent: Consent
    root: Path
    requests: Requests
    notices: Notices
    tasks: Tasks
    on_answer: Callable[[], Awaitable[None]]
    # The task that asks, by the file's path and digest.
    _open: dict[tuple[Path, str], asyncio.Task[None]] = field(default_factory=dict)

    def seek(self, files: list[ServerFile], again: Iterable[ServerFile] = ()) -> None:
        """Ask about the files that have had no answer. Those in `again` are asked about even after a no."""
        awaited = {(file.path, file.digest): file for file in self.consent.awaited(files)}
        for key in self._open.keys() - awaited.keys():
            self._open.pop(key).cancel()
        for key, file in awaited.items():
            unanswered = self.consent.trusts(file) is None
            if not self.requests.can_answer:
                # After a no, another tool's file is that tool's affair, and no run should be warned of it again.
                if unanswered or not file.tool:
                    self.notices.warn_once(
                        f"Skipped the MCP servers in {short_path(file.path, self.root)}, which is not trusted "
                        "as it stands: review it with `bandstand mcp trust`."
                    )
            elif key not in self._open and (unanswered or file in again):
                self._open[key] = self.tasks.start(self._ask(file))

    async def _ask(self, file: ServerFile) -> None:
        number, place = len(file.servers), short_path(file.path, self.root)
        servers = "MCP server" if number == 1 else f"{number} MCP servers"
        request = Asked(
            LEAD,
            id=new_id(),
            kind="confirm",
            title=f"Start this project's {servers}?" if file.of_project else f"Start your {servers} from {file.tool}?",
            subject=place,
            body=file.in_full(),
            why="they run with all your rights, outside the sandbox",
        )
        answer = await self.requests.put_to_user(request)
        if not self._open.pop((file.path, file.digest), None):
            return
        try:
            self.consent.decide(file, answer.yes)
            await self.on_answer()
        except BandstandError as error:
            self.notices.warn_once(str(error))
        if not answer.yes:
            text = f"The MCP servers in {place} stay off. /mcp trust asks again."
            self.notices.publish(Notice(LEAD, text, passing=True))
