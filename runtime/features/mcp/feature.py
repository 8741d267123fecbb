"""The MCP servers of a conversation. The whole tree of agents shares them."""

import asyncio
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.state import Status
from bandstand.runtime.api.updates import LEAD, Notice, StatusChanged
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.records import Record
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.base.text import head_and_tail, one_line, suggestion
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.feature import Attachment, Feature
from bandstand.runtime.features.mcp.commands import (
    AskToTrustMcp,
    AwaitMcpSignIn,
    CancelMcpSignIn,
    DisableMcpServer,
    ListMcpServers,
    McpServerInfo,
    PasteMcpSignIn,
    RestartMcpServer,
    SignOutOfMcp,
    StartMcpSignIn,
)
from bandstand.runtime.features.mcp.config import ServerFile, read_server_files
from bandstand.runtime.features.mcp.consent import ConfiguredServer, Consent
from bandstand.runtime.features.mcp.instructions import MAX_OF_ONE, Briefing, LateInstructions
from bandstand.runtime.features.mcp.loading import on_demand
from bandstand.runtime.features.mcp.naming import LOADER, prefix, public_name
from bandstand.runtime.features.mcp.prompts import Prompt
from bandstand.runtime.features.mcp.questions import Questions
from bandstand.runtime.features.mcp.server import Server
from bandstand.runtime.features.mcp.signing import SignIns
from bandstand.runtime.features.mcp.tokens import TokenFile
from bandstand.runtime.features.mcp.tools import McpTool, server_tools
from bandstand.runtime.features.mcp.trusting import TrustQuestions
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.presence import Presence
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.processes import Processes
from bandstand.runtime.tools.tool import Tool

# In the chat, a turn waits for a server only until this long after the server was started.
PATIENCE_SECONDS = 8.0
# A failed server that may come back is tried again in the background, at the first turn this long after it failed.
RETRY_SECONDS = 30.0
MAX_PROMPT_CHARACTERS = 200_000
LOG_LINES = 40
_DAY_SECONDS = 86_400


class McpState(Record):
    """What is remembered of each agent."""

    # The tools that it has loaded, where there are too many to offer all.
    mcp_loaded: Sequence[str] = ()


class Mcp(Feature):
    """Keeps the servers in line with their files and the user's trust, and offers their tools and prompts."""

    def __init__(
        self,
        home: Home,
        project_root: Path,
        presence: Presence,
        choices: Choices,
        team: Team,
        equipment: Equipment,
        requests: Requests,
        notices: Notices,
        tasks: Tasks,
    ) -> None:
        self._home = home
        self._root = project_root
        self._presence = presence
        self._choices = choices
        self._team = team
        self._equipment = equipment
        self._notices = notices
        self._closing = False
        self.entries: dict[str, ConfiguredServer] = {}
        # Those that may run.
        self.servers: dict[str, Server] = {}
        self.prompts: dict[str, Prompt] = {}
        self.files: dict[Path, ServerFile] = {}
        self._tools: dict[str, list[McpTool]] = {}
        self._consent = Consent(home, project_root)
        self._trust = TrustQuestions(self._consent, project_root, requests, notices, tasks, self.refresh)
        self._sign_ins = SignIns(
            TokenFile(home), project_root, tasks, lambda name: self.restart(RestartMcpServer(name))
        )
        # The access token that was stored for each server when it was started.
        self._started_with: dict[str, str] = {}
        self._briefing = Briefing(self._instructions)
        self._questions = Questions(requests, notices)
        self._processes = Processes()
        self._changed = Signal()
        self._changing = asyncio.Lock()
        # For each server on its first connection, when turns stop waiting for it.
        self._wait_deadlines: dict[str, float] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._reported_failures: dict[str, str] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        stack.push_async_callback(self._close)
        with suppress(
            BandstandError
        ):  # Reading the tokens has them hidden, even those of servers that are not used here.
            self._sign_ins.file.sign_ins()
        await self.refresh()

    async def refresh(self) -> None:
        """Bring the servers into line with the files, and with what the user decided."""
        async with self._changing:
            await self._read_files()
            entries = self._consent.entries(list(self.files.values()))
            self._trust.seek(list(self.files.values()))
            wanted = {name: entry.spec for name, entry in entries.items() if not entry.held}
            outdated = [
                name
                for name, server in self.servers.items()
                if wanted.get(name) != server.spec or self._sign_in_changed(server)
            ]
            if entries == self.entries and wanted.keys() == self.servers.keys() and not outdated:
                return
            self.entries = entries
            await self._stop(outdated)
            for name in wanted.keys() - self.servers.keys():
                self._start(name)
            for server in self.servers.values():
                self._server_changed(server)

    def _sign_in_changed(self, server: Server) -> bool:
        """A running connection takes up a refreshed token by itself, so only other changes need a restart."""
        before, now = self._started_with[server.name], self._sign_ins.access_token(server.spec)
        return before != now and (server.wants_sign_in or not (before and now))

    async def _read_files(self) -> None:
        others = self._choices.library.settings.read_other_tools
        before, files = self.files, {}
        for file in await THREADS.run(partial(read_server_files, self._home, self._root, other_tools=others)):
            last = before.get(file.path)
            # A fault in another tool's file is only listed in /context, unless the file was in use until now.
            if not file.tool or (file.unreadable and last and last.servers):
                for problem in file.problems:
                    self._notices.warn_once(problem)
            # An unreadable file keeps its last good version, so that a slip while editing stops no server.
            files[file.path] = last if file.unreadable and last else file
        self.files = files

    @handles
    async def list_servers(self, command: ListMcpServers) -> list[McpServerInfo]:
        if command.refresh:
            await self.refresh()
        granted = set(self._equipment.tool_names(self._team.lead))
        return [self._describe(name, entry, granted) for name, entry in self.entries.items()]

    def _describe(self, name: str, entry: ConfiguredServer, granted: set[str]) -> McpServerInfo:
        server, tools = self.servers.get(name), self.tools_of(name)
        return McpServerInfo(
            name=name,
            state=server.shown_state if server else entry.held,
            cause=server.cause if server else "",
            target=entry.spec.target,
            file=short_path(entry.path, self._root),
            tools={tool.name: one_line(tool.description, 160) for tool in tools},
            withheld=[tool.name for tool in tools if tool.name not in granted],
            dropped=dict(server.dropped) if server else {},
            prompts={key: prompt.summary for key, prompt in self.prompts.items() if prompt.server is server},
            log=[line[:500] for line in server.log.lines()[-LOG_LINES:]] if server else [],
            instructions=server.instructions[:MAX_OF_ONE] if server else "",
            signed_in=bool(self._sign_ins.access_token(entry.spec)) if entry.spec.takes_sign_in else None,
        )

    @handles
    async def restart(self, command: RestartMcpServer) -> None:
        await self.refresh()
        name, entry = command.name, self._entry(command.name)
        if entry.held == "not trusted":
            raise BandstandError(
                f"{name} comes from {short_path(entry.path, self._root)}, which is not trusted: use /mcp trust."
            )
        if entry.spec.disabled:
            raise BandstandError(f'{short_path(entry.path)} marks {name} as "disabled": remove that to start it.')
        if entry.held:
            self._consent.disable(name, False)
        else:
            async with self._changing:
                await self._stop([name])
                self._start(name)
        await self.refresh()

    @handles
    async def disable(self, command: DisableMcpServer) -> None:
        await self.refresh()
        self._entry(command.name)
        self._consent.disable(command.name, True)
        await self.refresh()

    @handles
    async def ask_for_trust(self, command: AskToTrustMcp) -> None:
        await self.refresh()
        files = list(self.files.values())
        if not (awaited := self._consent.awaited(files)):
            raise BandstandError("No MCP server here is waiting for your trust.")
        path = self._entry(command.name).path if command.name else None
        self._trust.seek(files, again=[file for file in awaited if path in (None, file.path)])

    @handles
    async def start_sign_in(self, command: StartMcpSignIn) -> str:
        await self.refresh()
        if held := self._entry(command.name).held:
            remedy = "trust" if held == "not trusted" else "enable"
            raise BandstandError(f"{command.name} is {held}: use /mcp {remedy} {command.name} first.")
        return await self._sign_ins.start(self.servers[command.name])

    @handles
    async def await_sign_in(self, command: AwaitMcpSignIn) -> None:
        await self._sign_ins.wait(command.name)

    @handles
    def paste_sign_in(self, command: PasteMcpSignIn) -> None:
        self._sign_ins.paste(command.name, command.address)

    @handles
    async def cancel_sign_in(self, command: CancelMcpSignIn) -> None:
        await self._sign_ins.cancel(command.name)

    @handles
    async def sign_out(self, command: SignOutOfMcp) -> str:
        await self.refresh()
        outcome = await self._sign_ins.sign_out(self._entry(command.name).spec)
        await self.refresh()
        return outcome

    def tools_of(self, name: str) -> list[McpTool]:
        return self._tools.get(name, [])

    def tools(self) -> Iterable[Tool]:
        return [tool for name in self.entries for tool in self.tools_of(name)]

    def offered(self, agent: Agent, tools: list[Tool]) -> list[Tool]:
        may_load = not self._equipment.toolbox.matcher(self._choices.agent.config.denied_tools)(LOADER)
        if not (may_load and any(isinstance(tool, McpTool) for tool in tools)):
            return tools
        return on_demand(
            tools,
            self._equipment.llm(agent).info.window,
            loaded=lambda: agent.state_of(McpState).mcp_loaded,
            keep=lambda names: agent.update_state(McpState(mcp_loaded=names)),
        )

    async def before_run(self, agent: Agent) -> None:
        if not agent.parent:
            await self.refresh()
            for server in self.servers.values():
                may_return = server.state == "failed" and (server.has_worked or server.spec.url)
                if may_return and not server.wants_sign_in and time.monotonic() - server.since > RETRY_SECONDS:
                    server.start()
        if self._wait_deadlines and self._may_use_any():
            self._team.show(agent, "waiting for MCP servers")
            await self._wait_for_new_servers()
            self._team.show(agent, "")
        if self.entries and not agent.parent:
            self._check_names()
        self._briefing.settle(agent)

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        # A server that the user has turned off loses its say. Its tools go too, so the cache is lost in any case.
        text = self._briefing.in_prompt(agent, self.servers)
        return {"MCP instructions": text} if text else {}

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        return [LateInstructions(self._briefing, agent)] if self.entries else []

    def _instructions(self, agent: Agent) -> dict[str, str]:
        """Those of the servers of which it may use a tool."""
        given = {name: server.instructions for name, server in sorted(self.servers.items()) if server.instructions}
        granted = set(self._equipment.tool_names(agent)) if given else set()
        return {name: text for name, text in given.items() if any(tool.name in granted for tool in self.tools_of(name))}

    async def expand(self, command: str, argument: str) -> Attachment | None:
        if not command.startswith("mcp_"):
            return None
        if command not in self.prompts:
            await self._wait_for_new_servers()
        if not (prompt := self.prompts.get(command)):
            raise BandstandError(
                f"No connected MCP server has the prompt /{command}.{suggestion(command, self.prompts)}"
            )
        content = await prompt.fetch(argument)
        return Attachment(head_and_tail(content.text, MAX_PROMPT_CHARACTERS), tuple(content.images), untrusted=True)

    def _entry(self, name: str) -> ConfiguredServer:
        if name not in self.entries:
            raise BandstandError(f'There is no MCP server "{name}".{suggestion(name, self.entries)}')
        return self.entries[name]

    def _start(self, name: str) -> None:
        spec, tokens = self.entries[name].spec, self._sign_ins.file
        server = Server(
            name, spec, self._root, self._processes, self._server_changed, tokens=tokens, ask=self._questions
        )
        self._started_with[name] = self._sign_ins.access_token(spec)
        # Without a screen nobody is kept waiting, and there is no later turn, so the server has all its time.
        patience = PATIENCE_SECONDS if self._presence.has_screen else float("inf")
        self.servers[name] = server
        self._wait_deadlines[name] = time.monotonic() + patience
        self._reported_failures.pop(name, None)
        server.start()

    async def _stop(self, names: list[str]) -> None:
        """The stopping goes on if the turn that asked for it is interrupted."""
        for name in names:
            if server := self.servers.pop(name, None):
                task = asyncio.create_task(server.stop())
                self._stopping.add(task)
                task.add_done_callback(self._stopping.discard)
        if self._stopping:
            await asyncio.wait(self._stopping)

    def _server_changed(self, server: Server) -> None:
        name = server.name
        if self.servers.get(name, server) is not server:
            return
        self._tools[name] = server_tools(server, self.entries) if server.usable else []
        prompts = self._usable_prompts()
        if prompts != self.prompts and not self._closing:
            self._notices.publish(
                StatusChanged(LEAD, dict(Status(prompts={key: each.summary for key, each in prompts.items()})))
            )
        self.prompts = prompts
        if server.state != "connecting":
            self._wait_deadlines.pop(name, None)
        if server.state == "failed" and self._reported_failures.get(name) != server.cause:
            self._reported_failures[name] = server.cause
            how = "is not connected" if server.wants_sign_in else "failed"
            self._notices.publish(Notice(LEAD, f"The MCP server {name} {how}. {server.cause}", "warning", passing=True))
        if server.usable and server.wants_sign_in:
            self._notices.warn_once(f"The MCP server {name} refused a call until you sign in: use /mcp login {name}.")
        if server.state == "ready":
            self._reported_failures.pop(name, None)
            for tool, why in list(server.dropped.items())[:3]:
                self._notices.warn_once(f"The tool {tool} of the MCP server {name} was dropped, because {why}.")
        self._changed.notify()

    def _usable_prompts(self) -> dict[str, Prompt]:
        prompts = {}
        for server in self.servers.values():
            if server.usable:
                for listed in server.prompts:
                    command = public_name(server.name, listed["name"], self.entries)
                    prompts[command] = Prompt(server, command, listed)
        return prompts

    def _may_use_any(self) -> bool:
        config = self._choices.agent.config
        # The servers' tools are not known yet, so a pattern counts if its start can match the start of their names.
        starts = (re.split(r"[*?\[]", pattern)[0] for pattern in config.tools)
        may_match = any(start.startswith("mcp") or "mcp".startswith(start) for start in starts)
        return may_match and "mcp_*" not in config.denied_tools

    async def _wait_for_new_servers(self) -> None:
        """Wait for the servers that have only just been started."""
        while self._wait_deadlines:
            name, deadline = next(iter(self._wait_deadlines.items()))
            with suppress(TimeoutError):
                async with asyncio.timeout(min(deadline - time.monotonic(), _DAY_SECONDS)):
                    await self._changed.until(lambda name=name: name not in self._wait_deadlines)  # type: ignore[misc]
            if self._wait_deadlines.get(name) == deadline:
                del self._wait_deadlines[name]
                self._notices.warn_once(f"The MCP server {name} is still connecting. Its tools come when it answers.")

    def _check_names(self) -> None:
        """Warn of names in the agent's file that match no tool, except for servers that have not listed theirs."""
        unlisted = [prefix(name) for name in self.entries if not (name in self.servers and self.servers[name].usable)]

        def can_check(pattern: str) -> bool:
            start = pattern.partition("*")[0]
            return not any(start.startswith(each) or each.startswith(start) for each in unlisted)

        agent = self._choices.agent
        lists = {key: list(filter(can_check, getattr(agent.config, key))) for key in ("tools", "denied_tools")}
        agent = agent.model_copy(update={"config": agent.config.model_copy(update=lists)})
        for warning in self._equipment.toolbox.unknown_tool_names(
            agent, [LOADER, *(tool.name for tool in self.tools())]
        ):
            self._notices.warn_once(warning)

    async def _close(self) -> None:
        self._closing = True
        await self._stop(list(self.servers))
        await self._processes.close()
