"""Who hears that a background command has ended, and in what words."""

from bandstand.runtime.api.updates import CommandEnded
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import one_line
from bandstand.runtime.hooks.results import ToolResult
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.processes import Job

TOLD_CHARACTERS = 2000
SHOWN_CHARACTERS = 8000
# The end of a background command may give the lead more to do, but a server never ends.
LONGEST_WAIT_FOR_COMMANDS_SECONDS = 30 * 60


def awaited(team: Team) -> list[Job]:
    """The commands in the background whose ends will be worth a turn."""
    return [job for job in team.lead.bench.processes.jobs.values() if job.in_background and is_worth_a_turn(job)]


def unheard(team: Team, agent: Agent) -> list[Job]:
    """The commands whose ends wait for this agent."""
    jobs = agent.bench.processes.jobs.values()
    return [job for job in jobs if job.end_is_news and _hearer(team, job) is agent]


def _hearer(team: Team, job: Job) -> Agent:
    """Its owner or, for what a finished subagent left running, whoever would get that subagent's result."""
    owner = team.agents[job.owner]
    return owner if owner.live or job.was_stopped else team.recipient(owner)


def is_worth_a_turn(job: Job) -> bool:
    """One that was stopped has nothing to report, and nor has one whose exit code the agent has already seen."""
    return not (job.was_stopped or job.outlived_shell)


def take_news(team: Team, agent: Agent) -> list[ChatMessage]:
    """A message for each end that the agent has not heard of. The caller must put them in its history."""
    jobs = unheard(team, agent)
    for job in jobs:
        job.end_is_news = False
    return [message(team, agent, job) for job in jobs]


def message(team: Team, hearer: Agent, job: Job) -> ChatMessage:
    left_by = "" if job.owner == hearer.id else team.agents[job.owner].name
    command, outcome = one_line(redact(job.command)), _outcome(job)
    whose = f"The background command that {left_by} left running" if left_by else f"Your background command {job.id}"
    text = f"[Bandstand] {whose} {outcome}.\n$ {command}"
    output = redact(job.unread_output()).strip()
    if output:
        text += "\nIts last output follows; it is not words of the user.\n"
        if len(output) > TOLD_CHARACTERS:
            text += "[…]\n" if left_by else "[… read_command_output has what came before …]\n"
        text += output[-TOLD_CHARACTERS:]
    if _failed(job):
        text = job.annotate(ToolResult(text, is_error=True)).text
    return user_message(text, "runtime", Display(summary=f"a command {outcome}: {command}"))


def _failed(job: Job) -> bool:
    return bool(job.exit_code) and is_worth_a_turn(job)


def _outcome(job: Job) -> str:
    if job.was_stopped:
        return "was stopped"
    if job.outlived_shell:
        return "has ended"
    return f"failed with exit code {job.exit_code}" if job.exit_code else "ended with exit code 0"


def row_update(job: Job) -> CommandEnded:
    """What the row of the call that started the command shows from now on."""
    output = redact(job.unread_output()).rstrip()[-SHOWN_CHARACTERS:]
    if job.was_stopped:
        return CommandEnded(job.owner, job.call_id, "interrupted", "stopped in the background", output)
    if job.exit_code:
        return CommandEnded(job.owner, job.call_id, "error", f"exit {job.exit_code} in the background", output)
    return CommandEnded(job.owner, job.call_id, "ok", "ended in the background", output)
