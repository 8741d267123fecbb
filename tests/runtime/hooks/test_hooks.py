"""Events, effects, and how the effects of several hooks combine."""

import asyncio
import dataclasses

import pytest

from bandstand.runtime import ConfigOverride, ainvoke, invoke
from bandstand.runtime import exceptions as errors
from bandstand.runtime.hooks import (
    BudgetForcing,
    BudgetPool,
    Compaction,
    ContextWindowWarning,
    Hook,
    IterationLimit,
    ReturnType,
    ValidateREPLCode,
    ValidateReturn,
)
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.effects import Continue, Raise, Return
from bandstand.runtime.llm import BadRequestError, DirectLLM
from support.driving import until
from support.server import Reply, by_task, call, cast, held, spawn

STAGES = ("Enter", "Send", "Complete", "Exit")


class Seen(Hook):
    def __init__(self):
        self.events = []

    def on_any(self, event):
        self.events.append(event)

    @property
    def names(self):
        return [type(event).__name__ for event in self.events]

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


class At(Hook):
    """Returns these effects at the first event of a kind."""

    def __init__(self, kind, *effects, times=1):
        self.kind, self.effects, self.times = kind, list(effects), times

    async def on_any(self, event):
        if isinstance(event, self.kind) and self.times:
            self.times -= 1
            return self.effects
        return None


def user(text):
    return [{"role": "user", "content": text}]


def span(name):
    return [name + stage for stage in STAGES]


def test_a_run_fires_its_events_in_order_with_their_fields(play):
    play("print(1)", "return 2", hooks=[seen := Seen()])
    turn = span("LLMQuery") + span("REPLExec")
    assert seen.names == [*span("Invoke")[:2], *turn, *turn, *span("Invoke")[2:]]
    first = seen.events[0]
    assert (first.parent_invoke_id, first.inputs) == (None, {"task": "go"})
    assert {(each.invoke_id, each.depth, each.config.llm.model) for each in seen.events} == {
        (first.invoke_id, 1, "openai/scripted")
    }
    assert (times := [each.timestamp for each in seen.events]) == sorted(times)
    assert [(each.iteration, each.model) for each in seen.of(ev.LLMQuerySend)] == [
        (n, "openai/scripted") for n in (0, 1)
    ]
    assert [each.response.content for each in seen.of(ev.LLMQueryComplete)] == ["print(1)", "return 2"]
    assert [(each.code, each.exec_result) for each in seen.of(ev.REPLExecComplete)] == [
        ("print(1)", Continue("1\n")),
        ("return 2", Return(2)),
    ]
    assert (seen.events[-2].result, seen.events[-1].outcome) == (Return(2), ev.Completed(2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.inputs = {}


def test_retries_and_streamed_text_can_be_observed(play):
    class Listening(Seen):
        text = ""

        def on_llm_query_chunk(self, event):
            self.text += event.text

    play(Reply(status=500), Reply(status=429), Reply("return 12345", size=3), hooks=[seen := Listening()])
    retries = [(each.attempt_number, type(each.exception).__name__) for each in seen.of(ev.LLMQueryRetry)]
    assert (retries, seen.text) == ([(1, "APIError"), (2, "RateLimitError")], "return 12345")
    assert all(each.wait_seconds > 0 for each in seen.of(ev.LLMQueryRetry))


def test_order_reach_and_life(server):
    log = []

    class Named(Hook):
        def __init__(self, name):
            self.name = name

        def setup(self):
            log.append(f"+{self.name}")

        def teardown(self, exc=None):
            log.append(f"-{self.name} {exc}")

        def on_invoke_enter(self, event):
            log.append(f"{self.name}{event.depth}")

    server.respond = by_task(outer=["invoke('inner')\nraise ValueError('x')"], inner=["return"])
    with pytest.raises(ValueError), Named("a") as twice, Named("b"), Seen() as seen:
        invoke(Named("c"), twice, "outer")
    assert log == ["+a", "+b", "+c", "a1", "b1", "c1", "a2", "b2", "-c x", "-b x", "-a x"]
    outer, inner = seen.of(ev.InvokeEnter)
    assert inner.parent_invoke_id == outer.invoke_id != inner.invoke_id
    assert isinstance(seen.events[-1].outcome, ev.Failed)


@pytest.mark.parametrize("name", [kind + stage for kind in ("Invoke", "LLMQuery", "REPLExec") for stage in STAGES[:3]])
def test_abort_beats_everything_and_each_open_span_exits(play, name):
    error, seen = KeyError("stop"), Seen()
    with pytest.raises(KeyError) as caught:
        play("return 1", hooks=[At(getattr(ev, name), fx.Abort(error)), seen])
    assert caught.value is error
    after = seen.events[seen.names.index(name) + 1 :]
    assert [each.outcome for each in after] == [ev.Aborted(error)] * (1 if name.startswith("Invoke") else 2)


def test_several_aborts_form_a_group_and_a_hook_that_raises_lets_nothing_through(play):
    class Broken(Hook):
        def on_repl_exec_send(self, event):
            raise ZeroDivisionError

    ran = []
    hooks = [At(ev.REPLExecSend, fx.SupplyExecResult(Return(1))), Broken(), At(ev.REPLExecSend, fx.Abort(KeyError()))]
    with pytest.raises(ExceptionGroup) as caught:
        play("ran.append(1)", hooks=hooks, ran=ran)
    assert ([type(each) for each in caught.value.exceptions], ran) == ([ZeroDivisionError, KeyError], [])


async def test_cancelling_fires_every_exit(server):
    server.script(held())
    task = asyncio.create_task(ainvoke(seen := Seen(), "go"))
    await until(lambda: server.requests)
    task.cancel()
    await asyncio.wait([task])
    assert seen.names[-2:] == ["LLMQueryExit", "InvokeExit"]
    assert all(isinstance(each.outcome, ev.Aborted) for each in seen.events[-2:])


ACCEPTED = {
    "InvokeEnter": [fx.AddInputs({}), fx.DropInputs([]), fx.DisableRecursion()],
    "InvokeSend": [fx.SupplyInvokeResult(1)],
    "InvokeComplete": [fx.ModifyInvokeResult(1), fx.ModifyExecResult(Return(1))],
    "LLMQueryEnter": [fx.AddMessages([]), fx.DropMessages([])],
    "LLMQuerySend": [fx.SupplyLLMResponse("return 1"), fx.LimitOutput(99), fx.ForbidToolCalls()],
    "LLMQueryComplete": [fx.ModifyLLMResponse("return 1")],
    "REPLExecEnter": [fx.AddVariables({}), fx.DropVariables([])],
    "REPLExecSend": [fx.SupplyExecResult(Return(1))],
    "REPLExecComplete": [fx.ModifyExecResult(Return(1))],
    **dict.fromkeys(["InvokeExit", "LLMQueryExit", "REPLExecExit"], ()),
}


@pytest.mark.parametrize("name", ACCEPTED)
async def test_an_event_takes_its_own_effects_and_no_other(server, name):
    every = {type(each): each for effects in ACCEPTED.values() for each in effects}
    others = [fx.RetryQuery(), fx.SupplyToolResult(""), fx.ModifyToolResult(""), "text"]
    others += [fx.Abort(KeyError())] * name.endswith("Exit")
    server.respond = lambda request: "return 1"
    with ConfigOverride(llm=DirectLLM(model="openai/scripted", api_base=server.url)):
        assert await ainvoke(At(getattr(ev, name), *ACCEPTED[name], fx.BlackboardWrite("k", 1))) == 1
        for effect in [each for each in (*every.values(), *others) if each not in ACCEPTED[name]]:
            with pytest.raises(errors.InvalidEffectError, match=name):
                await ainvoke(At(getattr(ev, name), effect))


def test_inputs_are_dropped_before_they_are_added(play, server):
    hooks = [At(ev.InvokeEnter, fx.AddInputs({"a": "new"})), At(ev.InvokeEnter, fx.DropInputs(["a", "b"]))]
    hooks += [At(ev.InvokeEnter, fx.DisableRecursion()), seen := Seen()]
    assert play("return a, 'b' in dir(), 'invoke' in dir()", hooks=hooks, a="old", b="secret") == ("new", False, False)
    assert [each.inputs["a"] for each in seen.events[:2]] == ["old", "new"]
    assert server.requests[0].says("new") and not server.requests[0].says("secret")


@pytest.mark.parametrize(
    ("kind", "effect"),
    [
        (ev.InvokeEnter, fx.AddInputs({"task": 1})),
        (ev.InvokeEnter, fx.DropInputs(["absent"])),
        (ev.REPLExecEnter, fx.AddVariables({"task": 1})),
        (ev.REPLExecEnter, fx.DropVariables(["absent"])),
        (ev.LLMQueryEnter, fx.DropMessages([9])),
        (ev.LLMQueryEnter, fx.AddMessages(["text"])),
        (ev.REPLExecSend, fx.SupplyExecResult("text")),
    ],
)
def test_an_effect_that_cannot_apply_is_an_error(play, kind, effect):
    with pytest.raises(errors.InvalidEffectError):
        play("return 1", hooks=[At(kind, effect)])


def test_message_edits_use_the_unedited_indices_and_only_persistent_ones_last(play):
    first = At(ev.LLMQueryEnter, fx.AddMessages(user("kept"), index=1, persistent=True), fx.AddMessages(user("once")))
    play("1", "return", hooks=[first, At(ev.LLMQueryEnter, fx.DropMessages([1])), seen := Seen()])
    sent = [[each["content"][:4] for each in event.messages[1:]] for event in seen.of(ev.LLMQuerySend)]
    assert sent == [["kept", "once"], ["kept", "Your", "1", "1"]]
    dropping = At(
        ev.LLMQueryEnter, fx.DropMessages([-1], persistent=True), fx.AddMessages(user("new"), persistent=True)
    )
    play("1", "return", hooks=[dropping, seen := Seen()])
    assert [each["content"] for each in seen.of(ev.LLMQuerySend)[1].messages[1:]] == ["new", "1", "1"]


@pytest.mark.parametrize(
    ("name", "supply", "calls"),
    [
        ("Invoke", fx.SupplyInvokeResult, 0),
        ("LLMQuery", lambda n: fx.SupplyLLMResponse(f"return {n}", 3, 4, 0.5), 0),
        ("REPLExec", lambda n: fx.SupplyExecResult(Return(n)), 1),
    ],
)
def test_a_supply_skips_the_work_and_different_ones_conflict(play, server, name, supply, calls):
    send, seen = getattr(ev, f"{name}Send"), Seen()
    assert play("raise KeyError", hooks=[At(send, supply(7)), At(send, supply(7)), seen]) == 7
    assert (len(server.requests), f"{name}Complete" in seen.names) == (calls, True)
    with pytest.raises(errors.EffectConflictError):
        play("raise KeyError", hooks=[At(send, supply(7)), At(send, supply(8))])


def test_responses_and_results_can_be_modified_and_the_lowest_limit_wins(play, server):
    limits = [At(ev.LLMQuerySend, fx.LimitOutput(tokens)) for tokens in (500, 40, 90)]
    assert play("return 1", hooks=[At(ev.LLMQueryComplete, fx.ModifyLLMResponse("return 2")), *limits]) == 2
    assert server.requests[0].max_tokens == 40
    assert play("raise KeyError", hooks=[At(ev.InvokeComplete, fx.ModifyInvokeResult(3))]) == 3


@pytest.mark.parametrize("kind", [ev.REPLExecComplete, ev.InvokeComplete])
def test_raise_beats_return_beats_continue(play, server, kind):
    def changed(*results):
        return play("return 0", "return 1", hooks=[At(kind, fx.ModifyExecResult(each)) for each in results])

    assert changed(Continue("one"), Continue("two", KeyError("why"))) == 1
    assert server.requests[-1].last == "one\ntwo\nKeyError: 'why'"
    assert changed(Continue("one"), Return(5)) == 5
    with pytest.raises(KeyError):
        changed(Return(5), Raise(KeyError()), Continue())


def test_a_failed_query_can_start_again_a_bounded_number_of_times(play, server):
    refusal, seen = Reply(status=400), Seen()
    assert play(refusal, "return 1", hooks=[At(ev.LLMQueryExit, fx.RetryQuery()), seen]) == 1
    assert seen.names.count("LLMQueryEnter") == 2
    with pytest.raises(BadRequestError):
        play(*[refusal] * 9, hooks=[At(ev.LLMQueryExit, fx.RetryQuery(), times=9)])
    assert len(server.requests) == 2 + 4


def test_blackboard_writes_land_after_the_event_and_stay_in_their_run(server):
    boards = []

    class Reading(Hook):
        def on_any(self, event):
            boards.append((type(event).__name__, event.depth, dict(event.blackboard)))

    server.respond = by_task(outer=["return invoke('inner')"], inner=["return"])
    with At(ev.InvokeEnter, fx.BlackboardWrite("k", 1)), Reading():
        invoke("outer")
    assert boards[:2] == [("InvokeEnter", 1, {}), ("InvokeSend", 1, {"k": 1})]
    assert not any(board for _, depth, board in boards if depth == 2)


async def test_a_tool_call_is_a_span_whose_result_can_be_supplied_or_modified(start, server, project):
    server.script(call("write_file", path="a", content="b"), call("ls"), "done")
    supplying = At(ev.ToolCallSend, fx.SupplyToolResult("supplied"))
    await (await start(hooks=[supplying, seen := Seen()])).ask("go")
    assert [name for name in seen.names if "Tool" in name] == span("ToolCall") * 2
    first = seen.of(ev.ToolCallComplete)[0]
    assert (first.name, first.arguments["path"], first.result.text) == ("write_file", "a", "supplied")
    assert server.requests[-1].results == ["supplied", "(empty folder)"]
    server.script(call("ls"), "done")
    await (await start(hooks=[At(ev.ToolCallComplete, fx.ModifyToolResult("modified"))])).ask("go")
    assert server.requests[-1].results == ["modified"]


def test_validators_send_the_model_back_until_their_failures_run_out(play, server):
    def harmless(code):
        if "clear" in code:
            raise PermissionError("keep the rows")

    async def even(value):
        if value % 2:
            raise ValueError("odd")

    hooks, rows = [ValidateREPLCode(harmless, max_failures=1), ValidateReturn(even, max_failures=1)], [1]
    for _ in range(2):  # Each run has its own count.
        assert play("rows.clear()", "return 1", "return 2", hooks=hooks, rows=rows) == 2
    assert rows and "keep the rows" in server.requests[1].last and "ValueError: odd" in server.requests[2].last
    with pytest.raises(PermissionError):
        play("rows.clear()", "rows.clear()", hooks=hooks)
    with pytest.raises(ValueError, match="odd"):
        play("return 1", "return 3", hooks=hooks)


def test_budget_forcing_refuses_the_first_finishes(play, server):
    hooks = BudgetForcing(2, "Think again."), ReturnType(int)
    assert play("return 1", "x = 1", "raise KeyError", "return 3", hooks=hooks) == 3
    assert [each.last == "Think again." for each in server.requests] == [False, True, False, True]


def test_the_iteration_limit_is_for_each_run(server):
    server.respond = by_task(outer=["n = invoke('inner')", "return n"], inner=["x = 1", "return x"], endless=["x = 1"])
    with IterationLimit(2):
        assert invoke("outer") == 1
        with pytest.raises(errors.IterationLimitExhaustedError) as caught:
            invoke("endless")
    assert len(server.requests) == 6 and isinstance(caught.value, errors.BudgetExhaustedError)


def test_a_cost_budget_holds_and_needs_a_price(play, server, configure):
    with pytest.raises(errors.BudgetPoolExhaustedError), BudgetPool(cost_budget=0.005) as pool:
        play(*["x = 1"] * 20)
    assert 0 < pool.cost <= 0.005
    configure(model="openai/mystery", apiBase="https://models.invalid/v1")
    with pytest.raises(errors.ModelPricingUnavailableError), BudgetPool(cost_budget=1):
        play()


def test_near_the_window_the_model_is_warned_and_then_older_turns_are_summarised(server):
    llm = DirectLLM(model="openai/scripted", api_base=server.url, max_context_tokens=3000)
    server.script("kept = 7", *["print('x' * 1200)"] * 7, "return kept")
    hooks = ContextWindowWarning(0.5, "Hurry."), Compaction(fraction=0.7, summarizer=lambda old: "The summary.")
    assert invoke(ConfigOverride(llm=llm), ReturnType(int), *hooks, task="the task") == 7
    warned = [str(each.messages).count("Hurry.") for each in server.requests]
    assert (warned[0], max(warned)) == (0, 1)
    assert all(server.requests[-1].says(text) for text in ("The summary.", "the task", "type `int`"))
    assert not server.requests[-1].says("kept = 7")


@pytest.mark.parametrize("stage", STAGES[:3])
async def test_abort_at_a_tool_call_ends_the_run(start, server, project, stage):
    server.script(call("write_file", path="a", content="b"), "done")
    hooks = [At(getattr(ev, f"ToolCall{stage}"), fx.Abort(KeyError("stop"))), seen := Seen()]
    assert not (await (await start(hooks=hooks, approval_policy="high-risk")).ask("go")).ok
    assert isinstance(seen.of(ev.ToolCallExit)[0].outcome, ev.Aborted)
    assert (project / "a").exists() == (stage == "Complete")


async def test_a_paused_agent_holds_no_reservation_and_its_next_query_has_the_steering(start, server):
    first = held(calls=[call("ls")])
    server.respond = cast([spawn("kid"), "started"], kid=[first, "done"])
    chat = await start(hooks=[seen := Seen(), pool := BudgetPool(cost_budget=1)])
    await chat.say("go")
    await until(lambda: len(server.requests) == 3)
    await chat.do(chat.pause("a1"))
    first.hold.set()
    await chat.reaches("kid", "paused")
    await chat.lead_idle()
    assert not pool._reserved and not chat.engine.budget._reserved
    await chat.say("new orders", to="a1")
    chat.resume("a1")
    await chat.idle()
    last = [each for each in seen.of(ev.LLMQuerySend) if each.depth == 2][-1]
    assert last.messages[-1]["content"] == "new orders"
