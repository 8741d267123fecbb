"""`bandstand run`: one turn with nobody to ask. Stdout holds the answer and nothing else."""

import asyncio
import json
import os
import select
import signal
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

import click

from bandstand.app.cli.background import start_detached, timed_out
from bandstand.app.cli.options import chosen, current_folder, shared_options
from bandstand.app.cli.run_truth import declined_calls, goal_fields, last_words, subagent_counts, what_strict_minds
from bandstand.app.logs import start_logging
from bandstand.runtime.api import updates as up
from bandstand.runtime.api.client import Target
from bandstand.runtime.api.command import Command
from bandstand.runtime.api.commands.turns import Send
from bandstand.runtime.api.goal import DEFAULT_CYCLES
from bandstand.runtime.api.state import Facts, Status
from bandstand.runtime.api.unmerged import unmerged_warning, unmerged_work
from bandstand.runtime.api.view import ConversationView, call_subject
from bandstand.runtime.base.display import display_of
from bandstand.runtime.base.files import decode_document
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import describe_error, money, printable
from bandstand.runtime.conversation import Conversation, summarise
from bandstand.runtime.engine.composing import MAX_MESSAGE_CHARACTERS
from bandstand.runtime.engine.engine import Engine
from bandstand.runtime.features.goals.commands import SetGoal, goal_text_for

# Some callers leave a pipe open and never write to it. If a prompt was given, input gets this long to arrive.
SILENT_INPUT_SECONDS = 3
# The exit statuses.
DONE = 0
FAILED = 1
WRONG_USAGE = 2
INTERRUPTED = 130


@frozen
class Job:
    """What a run is to do, as the command line or a workflow gives it."""

    prompt: tuple[str, ...]
    flags: dict[str, Any]
    # These are sent to the conversation before the prompt.
    first: Sequence[Command[Any]] = ()
    warnings: Sequence[str] = ()


@dataclass
class Outcome:
    """How the run ended, filled in as it goes so that a failure can still report what was spent."""

    status: int = FAILED
    answer: str = ""
    error: str = ""
    conversation: str | None = None
    # This turn's saved updates, and the whole conversation, earlier turns included.
    updates: list[up.Update] = field(default_factory=list)
    view: ConversationView = field(default_factory=ConversationView)
    # The run has set a goal. Any other goal in the conversation is an earlier one.
    has_goal: bool = False

    def as_json(self) -> str:
        total, calls = summarise(self.updates)
        usage = {
            "promptTokens": total.prompt_tokens,
            "completionTokens": total.completion_tokens,
            "totalTokens": total.tokens,
        }
        if total.estimated:
            usage["estimated"] = True
        result = {
            "ok": not self.status,
            "answer": self.answer,
            "costUSD": None if total.unpriced else round(total.cost, 8),
            "conversationId": self.conversation,
            "tokenUsage": usage,
            "toolCalls": calls,
            "declinedCalls": declined_calls(self.updates),
            "subagents": subagent_counts(self.updates),
            "unmerged": unmerged_work(self.view),
        }
        if self.has_goal and (goal := self.view.lead.facts.goal):
            result["goal"] = goal_fields(goal)
        if self.status:
            result["error"] = self.error
        return redact(json.dumps(result))

    def fail(self, status: int, error: str) -> None:
        self.status = status
        self.error = error


class _Run(click.Command):
    """Reports wrong usage as JSON too when `--json` is given, so that a script always gets an object."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                click.echo(Outcome(status=WRONG_USAGE, error=error.format_message()).as_json())
            raise


@click.command(cls=_Run)
@click.argument("prompt", nargs=-1)
@shared_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, on failure too.")
@click.option("--events", is_flag=True, help="Print every update to stderr, as JSON Lines.")
@click.option("--timeout", type=click.IntRange(min=1), metavar="MS", help="Stop after this many milliseconds.")
@click.option("--trace", metavar="FILE", help="Write the run to this file as ATIF, however it ends.")
@click.option("--until", metavar="CMD", help="Work, turn after turn, until this command exits 0.")
@click.option(
    "--max-cycles", type=click.IntRange(min=1), metavar="N", help=f"Turns for --until; {DEFAULT_CYCLES} by default."
)
@click.option(
    "--partial-merges", is_flag=True, help="With --until, merge work although the check fails, if it failed before too."
)
@click.option("--strict", is_flag=True, help="Exit 1 if any call was declined, or any subagent failed or was cut off.")
@click.option("--detach", is_flag=True, help="Work in the background, and print the conversation's id.")
def run(prompt: tuple[str, ...], **flags: Any) -> None:
    """Work unattended, and print the answer. Piped input is the prompt, or is appended to it.

    Calls that need approval are declined. Exit status: 0 done, 1 failed or cut off, 2 wrong usage, 130 interrupted.
    """
    sys.exit(carry_out(flags, lambda flags: Job(prompt, flags)).status)


def carry_out(flags: dict[str, Any], prepare: Callable[[dict[str, Any]], Job]) -> Outcome:
    """Do the job that `prepare` makes of the flags. However that ends, it is printed as the flags ask."""
    outcome = Outcome()
    home = Home.find()
    report = Report(flags["events"])
    start_logging(home)
    try:
        with redirect_stdout(sys.stderr):  # A hook or a library may print.
            job = prepare(flags)
            for warning in job.warnings:
                report.say(warning)
            _do(job, home, outcome, report, **job.flags)
    except click.UsageError as error:
        outcome.fail(WRONG_USAGE, error.format_message())
    except KeyboardInterrupt:
        outcome.fail(INTERRUPTED, "Interrupted.")
    except Exception as error:
        outcome.fail(FAILED, describe_error(error))
    _finish(outcome, report, as_json=flags["as_json"])
    return outcome


def _do(
    job: Job,
    home: Home,
    outcome: Outcome,
    report: "Report",
    *,
    as_json: bool,
    events: bool,
    timeout: int | None,
    trace: str | None,
    until: str | None,
    max_cycles: int | None,
    partial_merges: bool,
    strict: bool,
    detach: bool,
    **flags: Any,
) -> None:
    check_goal_flags(until, max_cycles, plan=bool(flags.get("plan")), partial_merges=partial_merges)
    text = _whole_prompt(job.prompt, report, default=goal_text_for(until) if until else "")
    # These are still sent, since a script may rely on that, or mean a skill of the same name.
    command = text.split(maxsplit=1)[0].lower() if text.startswith("/") else ""
    if command == "/plan" and not flags.get("plan"):
        report.say("Here /plan does not turn plan mode on, so files may change. For that, give --plan.")
    if command == "/goal" and not until:
        report.say('Here /goal sets no goal. For that, give its check, as in: --until "make test"')
    goal = SetGoal(text, until, max_cycles or DEFAULT_CYCLES, start=False, partial_merges=partial_merges)
    first = [*job.first, goal] if until else job.first
    options, conversation_id = chosen(home, **flags)
    if detach:
        if events or trace or strict:
            raise click.UsageError("--events, --trace and --strict follow a run to its end: drop --detach.")
        target = Target(home, current_folder(), options, conversation_id)
        outcome.conversation = start_detached(target, [*first, Send(text)], timeout)
        outcome.status = DONE
        outcome.answer = "" if as_json else outcome.conversation
    else:
        conversation = Conversation(options, id=conversation_id, folder=current_folder(), home=home)
        with _traced(trace, conversation.id, outcome):
            asyncio.run(_turn(conversation, text, timeout, outcome, report, first))
    if strict and outcome.status == DONE and (problem := what_strict_minds(outcome.updates)):
        outcome.fail(FAILED, problem)


def check_goal_flags(until: str | None, max_cycles: int | None, *, plan: bool, partial_merges: bool = False) -> None:
    if until is not None and not until.strip():
        raise click.UsageError('--until needs a command, as in: --until "make test"')
    if max_cycles and not until:
        raise click.UsageError("--max-cycles limits a goal, so it needs --until.")
    if partial_merges and not until:
        raise click.UsageError("--partial-merges holds for a goal, so it needs --until.")
    if plan and until:
        raise click.UsageError("--plan changes nothing, so --until could never be met. Give one of them.")


@contextmanager
def _traced(path: str | None, conversation_id: str, outcome: Outcome) -> Iterator[None]:
    if path is None:
        yield
        return
    from bandstand.runtime.tracing.atif import ATIFTrace

    with ATIFTrace(path, session_id=conversation_id) as trace:
        yield
        trace.save()  # This writes the file even if time ran out before the first run began.
    if trace.error:
        problem = f"The trace was not written to {path}. {describe_error(trace.error)}"
        outcome.fail(outcome.status or FAILED, f"{outcome.error} {problem}".strip())


def _whole_prompt(words: tuple[str, ...], report: "Report", default: str = "") -> str:
    piped = b""
    wait_for_pipe = words[-1:] == ("-",)
    prompt = " ".join(words[:-1] if wait_for_pipe else words)
    if sys.stdin and not sys.stdin.isatty():
        is_file = stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
        is_needed = wait_for_pipe or not (prompt or default)
        if is_needed or is_file or select.select([sys.stdin], [], [], SILENT_INPUT_SECONDS)[0]:
            piped = sys.stdin.buffer.read(4 * MAX_MESSAGE_CHARACTERS + 1)
        else:
            report.say(f"No input came within {SILENT_INPUT_SECONDS} s, so none is used. For a slow pipe, end with -")
    text = "\n\n".join(filter(str.strip, [prompt, decode_document(piped)])) or default
    if not text:
        raise click.UsageError('There is no prompt. Give one, as in: bandstand run "What does this project do?"')
    if len(text) > MAX_MESSAGE_CHARACTERS:
        raise click.UsageError(
            "The prompt is over the limit of 2 million characters. Name the file instead of piping it."
        )
    return text


async def _turn(
    conversation: Conversation,
    text: str,
    timeout: int | None,
    outcome: Outcome,
    report: "Report",
    first: Sequence[Command[Any]],
) -> None:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task

    def cancel_once() -> None:
        if not task.cancelling():
            task.cancel()

    async def stop_everyone(engine: Engine) -> None:
        cancel_once()  # It takes effect only after the agents have been given their true reason.
        await engine.turns.cut_short()

    def cut_short() -> None:
        # While the conversation opens or closes, the call fails at once.
        stopping: Future[None] = conversation.call(stop_everyone)
        stopping.add_done_callback(lambda _: cancel_once())

    def time_is_up(timeout_ms: int) -> None:
        if not task.cancelling():
            outcome.error = timed_out(timeout_ms)
            cut_short()

    def keep_if_saved(update: up.Update) -> None:
        if update.saved:
            outcome.updates.append(update)

    loop.add_signal_handler(signal.SIGINT, cancel_once)
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, cut_short)
    timer = loop.call_later(timeout / 1000, time_is_up, timeout) if timeout else None
    conversation.subscribe(report.warn)
    conversation.subscribe(outcome.view.apply)
    try:
        async with conversation:
            outcome.conversation = conversation.id
            conversation.subscribe(keep_if_saved)
            conversation.subscribe(report.event)
            for command in first:
                await asyncio.wrap_future(conversation.request(command))
                outcome.has_goal |= isinstance(command, SetGoal)
            result = await conversation.ask(text)
        outcome.status = DONE if result.ok else FAILED
        outcome.answer = result.answer or (last_words(outcome.updates) if outcome.has_goal else "")
        outcome.error = result.error
    except asyncio.CancelledError:
        if not outcome.error:
            outcome.fail(INTERRUPTED, "Interrupted.")
    finally:
        if timer:
            timer.cancel()


class Report:
    """What goes to stderr: events if they were asked for, else only what a person should know."""

    def __init__(self, events: bool) -> None:
        self._events = events
        self._calls: dict[str, str] = {}
        self._goal_report = ""
        self._told_of_rate_limit = False

    def say(self, text: str, level: str = "warning") -> None:
        if self._events:
            self._print(json.dumps({"type": "notice", "agent": up.LEAD, "text": text, "level": level}))
        else:
            self._print(printable(f"{level.capitalize()}: {text}"))

    def warn(self, update: up.Update) -> None:
        if isinstance(update, up.Notice) and update.passing and update.level != "info":
            self.say(update.text)
        elif isinstance(update, up.StatusChanged) and (problem := Status.read(update.status).unsaved):
            self.say(f"The conversation is not being saved: {problem}.")

    def event(self, update: up.Update) -> None:
        if self._events:
            self._print(json.dumps(update.to_json(), default=repr))
        elif isinstance(update, up.Notice) and update.level == "warning" and not update.passing:
            self.say(update.text)
        elif isinstance(update, up.FactsChanged) and (goal := Facts.read(update.facts).goal):
            self._goal_report = goal["report"]
        elif isinstance(update, up.Notice) and update.text == self._goal_report:
            self._print(printable(update.text))
        elif isinstance(update, up.Retrying) and update.attempts:
            self.say(f"{update.error} Retrying in {max(0.0, update.until - update.at):.0f} s.")
        elif isinstance(update, up.StateChanged) and update.state is up.State.RATE_LIMITED:
            if not self._told_of_rate_limit:
                self.say("The provider's rate limit is reached, so agents wait their turn.")
            self._told_of_rate_limit = True
        elif isinstance(update, up.MessageAdded):
            message = update.message
            for call in message.get("tool_calls", []):
                name = call["function"]["name"]
                self._calls[call["id"]] = f"{name} {call_subject(name, call['function']['arguments'])}".strip()
            if display_of(message).status == "denied":
                call_text = self._calls.get(message.get("tool_call_id", ""))
                why = display_of(message).summary or "it needs approval. See --approval-policy"
                self.say(f"Declined {call_text}: {why}.")

    def _print(self, line: str) -> None:
        with suppress(OSError):
            print(redact(line), file=sys.stderr, flush=True)


def _finish(outcome: Outcome, report: Report, *, as_json: bool) -> None:
    total, _ = summarise(outcome.updates)
    if outcome.status and not as_json:
        cost = f" Cost so far: {money(total.known_cost)}." if total.calls else ""
        report.say(outcome.error + cost, "error")
    if not as_json and (unmerged := unmerged_warning(outcome.view)):
        report.say(unmerged)
    answer = outcome.as_json() if as_json else redact(outcome.answer).rstrip("\n")
    if answer:
        try:
            print(printable(answer) if sys.stdout.isatty() else answer, flush=True)
        except BrokenPipeError:
            # Python flushes stdout again on exit, which would fail in the same way.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
