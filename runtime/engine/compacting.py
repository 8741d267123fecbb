"""Compaction as a conversation's agents need it."""

from collections.abc import Sequence

from bandstand.runtime.api.updates import ContextUsed, Notice
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import count, head_and_tail
from bandstand.runtime.core.loop import Run
from bandstand.runtime.core.merging import edited_messages
from bandstand.runtime.engine.clearing import NOTE_TOKENS, clearable, put_aside
from bandstand.runtime.engine.reporting import COMPACT_AT
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.compaction import Compaction
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.messages import ChatMessage
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.team import Team

# Compaction keeps a prompt below the size at which its model gets dearer, unless that size is smaller than this.
SMALLEST_TIER = 100_000
# The window that /compact assumes for a model whose own is unknown.
ASSUMED_WINDOW = 100_000
# If clearing old tool output would leave the window fuller than this, a summary is made instead.
FULLEST_AFTER_CLEARING = 0.5


class AgentCompaction(Compaction):
    """Keeps the agent's task, its subagents and what features pin beside the summary, and tells the user."""

    def __init__(self, team: Team, agent: Agent, features: Sequence[Feature], keep_recent: int = 6) -> None:
        super().__init__(fraction=COMPACT_AT, keep_recent=keep_recent)
        self._team, self._agent, self._features = team, agent, features

    def dearer_above(self, llm: BaseLLM) -> int | None:
        if llm.max_context_tokens or "contextWindow" in llm.model_settings:  # The user has chosen a size.
            return None
        return next((tokens for tokens, _ in llm.info.tiers if tokens >= SMALLEST_TIER), None)

    async def clear(self, run: ev.RunHandle, messages: Sequence[ChatMessage], window: int) -> list[fx.Effect]:
        """Clear all old tool output at once, if that frees enough. Each edit empties the cache, so they must be few."""
        if not any(schema["function"]["name"] == "retrieve_tool_result" for schema in run.tool_schemas):
            return []
        old = {at: messages[at] for at in clearable(messages, window)}
        left = run.estimate_tokens([each for at, each in enumerate(messages) if at not in old]) + NOTE_TOKENS * len(old)
        if not old or left > FULLEST_AFTER_CLEARING * window:
            return []
        notes = await THREADS.run(put_aside, old, self._agent.bench.results)
        freed = run.estimate_tokens(messages) - left
        self.report(f"Cleared {count(len(old), 'old tool result')}, freeing about {freed:,} tokens.")
        added = [fx.AddMessages([note], index=at, persistent=True) for at, note in notes.items()]
        return [fx.DropMessages(list(old), persistent=True), *added]

    def pinned(self) -> str:
        agent = self._agent
        children = [child for child in agent.children if child.live or child.uncollected]
        told_more_than_once = (
            sum(message.get("source") in ("user", "parent") for message in agent.history.by_id.values()) > 1
        )
        parts = {
            "Your task": head_and_tail(agent.spec.task, 8000) if agent.spec and told_more_than_once else "",
            **{title: text for feature in self._features for title, text in feature.pinned(agent).items()},
            "Your subagents": "\n".join(f"- {each.id} {each.name}: {self._team.state(each)}" for each in children),
        }
        return "\n\n".join(f"{title}:\n{text}" for title, text in parts.items() if text)

    def report(self, text: str, *, failed: bool = False) -> None:
        self._agent.bench.publish(Notice(self._agent.id, text, "warning" if failed else "info"))


class CompactNow(Hook):
    """Makes a run that compacts and does nothing else, so that the budget and a stop apply to it as to any."""

    sees_side_calls = False

    def __init__(self, compaction: Compaction, agent: Agent, focus: str) -> None:
        self._compaction, self._agent, self._focus = compaction, agent, focus

    async def on_invoke_send(self, event: ev.InvokeSend) -> Effects:
        run, llm = event.run, event.config.llm
        assert isinstance(run, Run)
        await llm.prepare()
        system: ChatMessage = {"role": "system", "content": run.system}
        messages = [system, *run.history.messages]
        window = llm.info.window or ASSUMED_WINDOW
        edits = await self._compaction.compact(run, messages, window, must_fit=True, focus=self._focus)
        if not edits:
            self._agent.bench.publish(
                Notice(self._agent.id, "There is nothing old enough to compact yet.", passing=True)
            )
            return [fx.SupplyInvokeResult("")]
        drops = [edit for edit in edits if isinstance(edit, fx.DropMessages)]
        _, kept = edited_messages(messages, drops, [edit for edit in edits if isinstance(edit, fx.AddMessages)])
        run.history.replace(kept[1:])  # The first is the system prompt, which is no part of the history.
        self._agent.bench.publish(ContextUsed(self._agent.id, run.estimate_tokens(kept), llm.info.window))
        return [fx.SupplyInvokeResult("")]
