"""Rebuilding the tree from a saved log, and closing whatever a crash left open."""

from collections.abc import Iterable
from pathlib import Path

from bandstand.runtime.api import updates as up
from bandstand.runtime.core.history import identified
from bandstand.runtime.engine.journal import Journal
from bandstand.runtime.hooks.budget import BudgetPool
from bandstand.runtime.llm.messages import stand_in_result, unanswered_calls
from bandstand.runtime.llm.responses import Usage
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.blackboard import Blackboard
from bandstand.runtime.team.reports import work_so_far
from bandstand.runtime.team.team import CUT_SHORT, Team


def restore(saved: Iterable[up.Update], team: Team, journal: Journal, budget: BudgetPool, board: Blackboard) -> None:
    unfinished: set[str] = set()
    queued: dict[str, list[str]] = {}
    for update in saved:
        if isinstance(update, up.AgentAdded):
            team.add(update)
            unfinished.add(update.agent)
        journal.tell(update)
        if isinstance(update, up.Spent):  # Money counts even if the record of its agent was damaged.
            budget.cost += update.cost or 0.0
            spender = team.agents.get(update.agent, team.lead)
            spender.total.add(update)
            if not (update.estimated or update.purpose):
                spender.history.note_count(Usage(update.prompt_tokens, update.completion_tokens))
        elif isinstance(update, up.Posted):
            board.posts.append(update)
        elif isinstance(update, up.QueueChanged):
            queued[update.agent] = update.texts
        elif agent := team.agents.get(update.agent):
            _apply(agent, update, unfinished)
    for agent in team.agents.values():
        _close(agent, unfinished=agent.id in unfinished)
    for key, texts in queued.items():
        if texts and key in team.agents:
            journal.publish(up.QueueChanged(key, []))
            journal.publish(up.DraftReturned(up.LEAD, "\n\n".join(texts)))


def _apply(agent: Agent, update: up.Update, unfinished: set[str]) -> None:
    history = agent.history
    match update:
        case up.MessageAdded():
            message = identified(update.message)
            history.messages.append(message)
            history.by_id[message["id"]] = message
        case up.HistoryReplaced():
            history.by_id.update((message["id"], message) for message in map(identified, update.new))
            history.messages = [history.by_id[key] for key in update.order if key in history.by_id]
        case up.FactsChanged():
            agent.restore_state(update.facts)
        case up.RunStarted():
            agent.turn = update.turn
            unfinished.add(agent.id)
        case up.RunEnded():
            agent.ending, agent.seconds = update, update.seconds
            unfinished.discard(agent.id)


def _close(agent: Agent, *, unfinished: bool) -> None:
    def is_usable(folder: Path) -> bool:
        return folder.is_absolute() and folder.is_dir() and folder.is_relative_to(agent.workspace.root)

    # Its folder may have gone, or may belong to another project, in which the conversation was open before.
    if is_usable(folder := Path(agent.facts.folder)):
        agent.bench.folder = folder
    elif agent.parent and not is_usable(agent.bench.folder):
        agent.bench.folder = agent.parent.bench.folder
    for call in unanswered_calls(agent.history.messages):
        agent.history.append(stand_in_result(call))
    if unfinished:
        agent.ending = up.RunEnded(
            agent.id,
            up.State.STOPPED,
            answer=work_so_far(agent),
            reason=CUT_SHORT,
            seconds=agent.seconds,
            cut_short=True,
        )
        agent.bench.publish(agent.ending)
