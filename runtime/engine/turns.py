"""When the lead gets a turn: for the user's message, its children's results, or the end of a background command."""

import asyncio
from contextlib import suppress

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import LEAD, DraftReturned, Notice, State
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.engine.budget import TreeBudget
from bandstand.runtime.engine.runs import Runs
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.background import endings
from bandstand.runtime.features.feature import Services
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.team import reports
from bandstand.runtime.team.agent import Agent, typed_text
from bandstand.runtime.team.team import SHUTDOWN, Work
from bandstand.runtime.tools.context import result_limit

# Children that end within this time of each other give the lead one turn.
GATHER_SECONDS = 0.25
TITLE_CHARACTERS = 72
# An agent that keeps restarting a failing command would otherwise give itself paid turns for ever.
MAX_TURNS_FOR_COMMANDS = 5


class Turns:
    """Starts the lead's runs, and decides what becomes of messages and results that arrive between them."""

    def __init__(self, services: Services, runs: Runs, budget: TreeBudget) -> None:
        self._team, self._lead, self._equipment = services.team, services.team.lead, services.equipment
        self._presence, self._publish, self._reload = services.presence, services.notices.publish, services.reload
        self._runs, self._budget = runs, budget
        # The conversation is ending, so no new turn may begin.
        self.closing = False
        # After an interrupt or a failure, results wait for the user's next message.
        self._quiet = True
        # The lead's latest run is no turn of the conversation, but a chore such as /compact.
        self._aside = False
        # Whether the turn before that chore had ended early.
        self._unfinished_before_aside = False
        self._wake: asyncio.TimerHandle | None = None
        # How many turns have begun only for a command's end since the user last wrote.
        self._turns_for_commands = 0
        self._team.on_ended = self._ended
        self._lead.bench.processes.watchers.append(lambda job: self._wake_if_news())

    def send(self, agent: Agent, message: ChatMessage) -> None:
        if agent.parent and not agent.live:
            self._runs.renew_cap(agent)
        if agent.parent or agent.live:
            self._team.tell(agent, message)
        else:
            self.begin([message])

    def begin(self, messages: list[ChatMessage], work: Work | None = None) -> None:
        lead = self._lead
        self._refuse_while_working()
        self._reload()
        self._unfinished_before_aside = self._turn_is_unfinished()
        self._aside = work is not None
        if not self._aside:
            self._quiet = False
        lead.turn += 1
        if not work and (ended := self._team.uncollected(lead)):
            text = reports.delivery(lead, ended, self._result_limit())
            messages = [user_message(text, "runtime", Display(summary=reports.summary(ended))), *messages]
        if not work:
            messages = [*endings.take_news(self._team, lead), *messages]
        for message in messages:
            if message.get("source") == "user":
                self._turns_for_commands = 0
                lead.update_state(
                    Facts(title=lead.facts.title or one_line(typed_text(message), TITLE_CHARACTERS), undone=[])
                )
            lead.history.append(message)
        self._team.start(lead, work)

    def retry(self) -> None:
        """Go on from the history as it stands, after a failure, a limit or an interrupt."""
        self._refuse_while_working()
        messages = self._lead.history.messages
        if not self._turn_is_unfinished():
            raise BandstandError("There is nothing to retry.")
        for tell in self._team.on_retry:
            tell()
        answered = messages[-1]["role"] == "assistant"
        self.begin([user_message("Continue.", "runtime", Display(summary="continuing"))] if answered else [])

    def expect_results(self) -> None:
        """Give the lead a turn when its children end, as if it had just started them."""
        self._quiet = False

    def _refuse_while_working(self) -> None:
        if self._lead.live:
            raise BandstandError("The agent is working. Wait for it, or interrupt it with Esc.")

    def _turn_is_unfinished(self) -> bool:
        """Whether the latest turn ended early. A chore since then makes no difference."""
        ending, messages = self._lead.ending, self._lead.history.messages
        if not ending or not messages:
            return False
        if self._aside:
            return self._unfinished_before_aside
        if ending.state is State.DONE and not ending.answer:
            # Only a chore ends without an answer. This one ran before a restart, so the history must tell.
            return messages[-1]["role"] != "assistant"
        return ending.state is not State.DONE

    def interrupt(self) -> None:
        if self._lead.live:
            self._quiet = True
            self._team.stop(self._lead)

    async def cut_short(self) -> None:
        """Stop everyone because Bandstand is ending, and not at the user's wish."""
        self.closing = True
        await self._team.stop_all(SHUTDOWN)

    def take_back(self, agent: Agent) -> None:
        waiting = [each for each in agent.inbox if each.get("source") == "user" and each["id"] not in agent.claimed]
        self._return_as_draft(agent, waiting[-1:])

    def _return_as_draft(self, agent: Agent, messages: list[ChatMessage]) -> None:
        if messages:
            agent.set_inbox([message for message in agent.inbox if message not in messages])
            self._publish(DraftReturned(LEAD, "\n\n".join(map(typed_text, messages))))

    def _ended(self, agent: Agent) -> None:
        assert agent.ending
        done = agent.ending.state is State.DONE
        typed = [message for message in agent.inbox if message.get("source") == "user"]
        if not agent.parent and not self._aside and not done:
            self._quiet = True
        if self.closing:
            return
        if not done:
            self._return_as_draft(agent, typed)
        elif typed:  # They came too late for the run that just ended.
            if agent.parent:
                self._team.start(agent)
            else:
                self.begin(list(agent.inbox))
        if not agent.live:
            for message in list(agent.inbox):
                agent.history.append(message)
        if not any(each.live for each in self._team.agents.values()):
            self._budget.withdraw()
        self._wake_if_news()

    def _wake_if_news(self) -> None:
        if self.closing or self._wake or not self._presence.children_outlive_turn:
            return
        if self._has_results() or self._ended_commands():
            self._wake = asyncio.get_running_loop().call_later(GATHER_SECONDS, self._wake_up)

    def _ended_commands(self) -> int:
        return sum(map(endings.is_worth_a_turn, endings.unheard(self._team, self._lead)))

    def _has_results(self) -> bool:
        """Whether an unread result is worth a turn of the lead.

        The result of a stopped child is not, nor are those that it left unread. They wait for the user's next message.
        """
        for child in self._team.uncollected(self._lead):
            assert child.ending and child.parent
            above = child.parent.ending if child.parent.parent else None
            left_over = above and above.state is State.STOPPED and above.at >= child.ending.at
            if child.ending.state is not State.STOPPED and not left_over:
                return True
        return False

    def _wake_up(self) -> None:
        self._wake = None
        if not (self._lead.live or self.closing):
            if self._has_results():
                self._wake_for_results()
            elif commands := self._ended_commands():
                self._wake_for_commands(commands)
        self._team.changed.notify()

    def _wake_for_results(self) -> None:
        if not self._quiet:
            self.begin([])
        elif not self._team.live_children():
            self._say_what_waits(count(len(self._team.uncollected(self._lead)), "subagent result"))

    def _wake_for_commands(self, commands: int) -> None:
        if self._quiet or self._turns_for_commands >= MAX_TURNS_FOR_COMMANDS:
            self._say_what_waits(f"how {count(commands, 'background command')} ended")
        else:
            self._turns_for_commands += 1
            self.begin([])

    def _say_what_waits(self, news: str) -> None:
        self._publish(Notice(LEAD, f"The agent will read {news} with your next message.", passing=True))

    @property
    def idle(self) -> bool:
        """Nothing runs, and nothing is about to."""
        return not self._wake and not any(agent.live for agent in self._team.agents.values())

    def _result_limit(self) -> int:
        llm = None
        with suppress(BandstandError):  # The turn will meet the same error, and show it.
            llm = self._equipment.llm(self._lead)
        return result_limit(llm)
