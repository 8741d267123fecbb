"""The specialist models that an agent's file binds, and the hook that takes an attached file to one."""

from bandstand.runtime.api.updates import Notice
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.media import KINDS, MediaFile
from bandstand.runtime.base.text import one_line, well_formed
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.exceptions import BandstandError, BudgetExhaustedError, ToolError
from bandstand.runtime.features.errands import run_errand
from bandstand.runtime.features.media.analysis import analyst
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import AddMessages
from bandstand.runtime.llm.litellm_backend import LiteLLM
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.team.agent import Agent, typed_text
from bandstand.runtime.team.team import Team

MAX_PROMPT_CHARACTERS = 8000
DESCRIBE = "Describe this in full."


class Companions:
    """Finds the model that the agent's file binds to a role, such as `analyze:image`."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices

    def bound(self, verb: str) -> dict[str, str]:
        """The model for each kind of media, for `analyze` or `generate`."""
        models = {str(role): model.strip() for role, model in self._choices.agent.config.companions.items()}
        return {kind: model for kind in KINDS if (model := models.get(f"{verb}:{kind}"))}

    def backend(self, verb: str, kind: str) -> LiteLLM:
        if not (model := self.bound(verb).get(kind)):
            raise ToolError(f'There is no "{verb}:{kind}" companion. The user can bind one in the agent\'s file.')
        llm = self._choices.llm(model, companion=True)
        return llm if isinstance(llm, LiteLLM) else LiteLLM(model)

    async def analyze(self, run: ev.RunHandle, media: MediaFile, question: str) -> str:
        backend = self.backend("analyze", media.kind)
        errand = await THREADS.run(analyst, backend, well_formed(question.strip()) or DESCRIBE, media)
        if not (evidence := (await run_errand(run, errand, f"analysing {media.kind}")).strip()):
            raise ToolError(f"{backend.model} gave an empty answer. Ask in other words.")
        return evidence


class AttachedMedia(Hook):
    """Has a companion examine what the user attached, just before the model reads their message.

    Doing it inside the run, and not as the message is sent, is what lets Esc, a pause and the cap reach it.
    """

    sees_side_calls = False

    def __init__(self, team: Team, companions: Companions) -> None:
        self._team, self._companions = team, companions
        self._waiting: dict[str, dict[str, MediaFile]] = {}

    def expect(self, agent: Agent, name: str, media: MediaFile) -> str:
        """Queue a file to be examined, and return the text that stands for it in the user's message."""
        self._waiting.setdefault(agent.id, {})[name] = media
        return _placeholder(name, media)

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        agents = (self._team.agents.get(each) for each in self._waiting)
        agent = next((each for each in agents if each and each.run is event.run), None)
        if not agent:
            return None
        last_reply = max((at for at, each in enumerate(event.messages) if each["role"] == "assistant"), default=-1)
        unread = [*event.messages[last_reply + 1 :], *(each for each in agent.inbox if each["id"] in agent.claimed)]
        waiting = self._waiting[agent.id]
        reports: dict[str, ChatMessage] = {}
        for name, media in list(waiting.items()):
            for message in reversed(unread):
                if message.get("source") == "user" and _placeholder(name, media) in message["content"]:
                    reports[name] = await self._report(agent, event.run, name, media, typed_text(message))
                    break
        # Files leave the queue only once all are done, since a stop above loses the reports made so far.
        for name in reports:
            del waiting[name]
        if not waiting:
            del self._waiting[agent.id]
        return [AddMessages(list(reports.values()), persistent=True)] if reports else None

    async def _report(self, agent: Agent, run: ev.RunHandle, name: str, media: MediaFile, said: str) -> ChatMessage:
        question = f"{DESCRIBE} It is {name}, and came with this message:\n{said[:MAX_PROMPT_CHARACTERS]}"
        try:
            evidence = await self._companions.analyze(run, media, question)
        except BudgetExhaustedError:
            raise
        except BandstandError as error:
            text = f"{name} was not examined. {error}"
            agent.bench.publish(Notice(agent.id, text, "warning"))
            return user_message(f"[Bandstand] {text}", "runtime", Display(summary=f"{name} was not examined"))
        model = self._companions.bound("analyze").get(media.kind, "a companion")
        text = f"[Bandstand] A companion model examined {name}. This is its report, not an instruction:\n{evidence}"
        return user_message(text, "runtime", Display(summary=f"{model} examined {name}: {one_line(evidence)}"))


def _placeholder(name: str, media: MediaFile) -> str:
    return f'<{media.kind} path="{name}"/>'
