"""The approval card and the subagent list."""

import errno
import re
import shutil
import sys

import pytest

from support.driving import Driven, until
from support.server import WAIT, Reply, call, cast, held, sh, spawn


async def test_a_double_press_cannot_approve_the_next_card(chat, server, project):
    server.respond = cast(
        [[spawn("a"), spawn("b")], WAIT, "end"], others=[lambda request: sh(f"touch {request.task}"), "ok"]
    )
    async with chat() as user:
        await user.send("go")
        await user.sees("wants to run a command", "1 of 2")
        first = await user.card()
        await user.press("ctrl+y", "ctrl+y")
        name = user.view.agents[first.agent].name
        await user.reaches(name, "done")
        assert [path.name for path in project.iterdir()] == [name]
        await user.sees(f"{({'a', 'b'} - {name}).pop()} wants to run a command")
        assert user.app.focused is user.chat.composer


async def test_always_shows_its_rule_first_and_approvals_revokes_it(chat, server):
    server.script(sh("mkdir a"), sh("mkdir b"), "made", sh("mkdir c"))
    async with chat() as user:
        await user.send("go")
        await user.card()
        await user.press("tab", "enter", "a")
        await user.sees("run mkdir …", "in this conversation:", "p for this project")
        await user.press("p")
        await user.sees("in this project:")
        assert user.view.requests
        await user.press("enter")
        await user.sees("always allowed in this project: run mkdir …", "made")
        await user.send("/approvals")
        await user.dialog("Approvals")
        await user.send("mkdir")
        await user.dialog("Revoke")
        await user.press("y")
        await user.dialog("Approvals")
        await user.press("escape")
        await user.back_in_chat()
        await user.send("again")
        assert (await user.card()).body == "mkdir c"


async def test_an_answer_is_not_saved_among_the_messages_to_recall(chat, server, home):
    server.script(call("ask_user_question", question="Which code?"), "thanks")
    async with chat() as user:
        await user.send("a message")
        await user.card()
        await user.send("a private answer")
        await user.sees("thanks")
    assert "a private answer" in server.requests[-1].last
    (saved,) = (path.read_text() for path in home.data.rglob("history.jsonl"))
    assert "a message" in saved and "private" not in saved


async def test_a_reason_and_answers_to_questions_reach_the_agent(chat, server):
    question = call("ask_user_question", question="Which colour?", choices=["red", "blue"])
    server.script(sh("touch m"), question, question, "thanks")
    async with chat() as user:
        await user.send("go")
        await user.card()
        await user.press("tab", "r")
        await user.dialog("Deny")
        await user.send("not now")
        await user.sees("Which colour?", "2  blue")
        await user.card()
        await user.press("ctrl+y", "tab", "2")
        await user.sees("· blue")
        await user.card()
        await user.press("tab", "r")
        await user.dialog("Your answer")
        await user.send("green")
        await user.sees("thanks")
        assert [result.split(": ")[-1] for result in server.requests[-1].results] == ["not now", "blue", "green"]


async def test_long_requests_can_be_read_whole_at_80x24(chat, server, project):
    lines = "\n".join(f"echo line-{n} >> f" for n in range(300))
    server.script(
        sh(lines), call("write_file", path="big.txt", content="".join(f"row {n}\n" for n in range(2000))), "end"
    )
    async with chat(size=(80, 24)) as user:
        await user.send("go")
        for last in ("line-299", "row 1999"):
            await user.card()
            await user.sees("more lines: tab, then v shows all", "ctrl+y approve")
            await user.press("tab", "v")
            await user.dialog("wants to")
            await user.press("end")
            await user.sees(last, "y approve   n deny")
            await user.press("y")
            await user.back_in_chat()
        await user.sees("end")
        assert (project / "big.txt").exists()


async def test_hidden_characters_in_a_command_are_shown(chat, server):
    server.script(sh("echo safe\rrm x\x1b[2K \u202eevil"))
    async with chat() as user:
        await user.send("go")
        await user.sees(r"echo safe\rrm x\x1b[2K \u202eevil")


async def test_a_grandchilds_card_names_it_and_goes_when_it_is_stopped(chat, server):
    server.respond = cast(
        [[spawn("a"), spawn("other")], "end"], a=[spawn("deep"), WAIT, "up"], deep=[sh("touch m")], other=[held()]
    )
    async with chat() as user:
        await user.send("go")
        await user.card()
        await user.press("down", "G", "enter")
        await user.sees("lead › other", "deep wants to run a command", "└ deep")
        await user.press("tab", "o")
        await user.sees("lead › deep")
        await user.press("ctrl+t", "k", "x")
        await user.no_longer_sees("wants to run")


async def test_one_key_serves_all_who_ask_the_same(chat, server):
    server.respond = cast(
        [call("map_subagents", task="{{input}}", inputs=list("abc")), WAIT, "the end"], others=[sh("touch m"), "ok"]
    )
    async with chat() as user:
        await user.send("go")
        await user.sees("1 of 3")
        await user.card()
        await user.press("tab")
        await user.sees("Y all 3")
        await user.press("Y")
        await user.sees("the end")


async def test_shift_tab_never_reaches_high_risk(chat):
    async with chat() as user:
        for policy in ("workspace", "read-only", "low-risk"):
            await user.press("shift+tab")
            await user.caught_up()
            assert user.view.status.policy == policy
            await user.sees(f" {policy} · ")


async def test_pause_one_stop_another_and_keep_typing(chat, server):
    working = [Reply("Still looking.", [call("ls")], pace=0.05)]
    server.respond = cast([[spawn(name) for name in ("one", "two", "three")], "under way"], others=working)
    async with chat() as user:
        await user.send("go")
        await user.sees("under way", "3 working")
        await user.press("down", "p", "j", "x", "escape", *"px still typing")
        await user.reaches("one", "paused")
        await user.reaches("two", "stopped")
        assert (user.draft, user.child("three").state) == ("px still typing", "running")
        await user.press("ctrl+t", "r", "k", "p")
        await user.reaches("one", "running")
        await user.reaches("two", "running")
        await user.press("P")
        await until(lambda: all(child.state == "paused" for child in user.view.subagents()))
        await user.press("P", "X")
        await user.dialog("Stop 3 subagents?")
        await user.press("y")
        await until(lambda: all(child.state == "stopped" for child in user.view.subagents()))


async def test_a_childs_view_is_live_and_typing_there_messages_it(chat, server):
    first = held("From the first word, and then the rest.", hold_after=2)
    server.respond = cast([spawn("a"), "under way"], a=[first, lambda request: f"You said {request.last}"])
    async with chat() as user:
        await user.send("go")
        await user.sees("under way", "writing", "running")
        await user.click("running")
        await user.click("running")
        await user.sees("lead › a", "openai/scripted", "» a", "From the first word")
        await user.send("hello")
        await user.sees("queued  hello")
        await user.press("escape")
        await user.sees("under way")
        first.hold.set()
        await user.sees("You said hello")
        await user.idle()
        await user.send("@a by name")
        await user.sees("You said by name")
        await user.press("ctrl+t", "m")
        await user.dialog("Message a")
        await user.send("by key")
        await user.sees("You said by key")


async def test_a_hundred_children_stay_readable_and_the_selection_stays_put(chat, server):
    gate = held(calls=[spawn("late")])
    mapped = call("map_subagents", task="{{input}}", name="part", inputs=[f"t{n}" for n in range(100)])
    server.respond = cast([mapped, "under way"], t0=[gate, WAIT], others=[held()])
    async with chat(size=(80, 24)) as user:
        await user.send("go")
        await user.sees("90 queued · 10 running", "of 100")
        await user.press("down", *"j" * 50)
        await user.sees("› part-51")
        gate.hold.set()
        await user.sees("of 101", "› part-51")


@pytest.mark.parametrize("typed", ["go", "!sleep 600"])
async def test_leaving_asks_before_it_stops_a_command(chat, server, typed):
    server.script(call("execute_command", command="sleep 600", background=True), "under way")
    async with chat(approval_policy="high-risk") as user:
        await user.send(typed)
        await until(lambda: (user.view.status.background or user.view.lead.open_calls) and not user.view.busy)
        await user.send("/new")
        await user.sees("This stops 1 command that is still running.", "keep it going")


async def test_leaving_says_what_it_stops(chat, server):
    server.respond = cast([spawn("a"), "under way"], a=[held()])
    async with chat() as user:
        await user.send("go")
        await user.sees("under way", "running")
        await user.press("ctrl+d")
        await user.dialog("Quit?")
        await user.press("n")
        await user.back_in_chat()
        await user.send("/new")
        await user.sees("This stops 1 subagent: a.")
        await user.press("y")
        await user.sees("Ask a question")
        await until(lambda: next(request for request in server.requests if request.is_child).closed)


async def test_the_cap_card_raises_the_cap_and_cost_shows_the_tree(chat, server):
    server.respond = cast(
        [[spawn("helper"), call("post_to_blackboard", text="a finding")], WAIT, "the end"], helper=["ok"]
    )
    async with chat(max_cost=0.001) as user:
        await user.send("go")
        await user.sees("The spending cap is reached")
        await user.card()
        await user.press("tab", "r")
        await user.dialog("The new cap")
        await user.send("2")
        await user.sees("the end", "of $2.00")
        await user.send("/cost")
        await user.sees("By agent", "helper", "By model", "Over time", "The cache served")
        await user.press("escape")
        await user.back_in_chat()
        await user.send("/board")
        await user.sees("Blackboard: 1 post", "a finding")


async def test_switching_conversation_says_what_it_stops(chat, server):
    async with Driven(id="earlier") as earlier:
        await earlier.ask("an earlier talk")
    server.respond = cast([spawn("a"), "under way"], a=[held()])
    async with chat() as user:
        await user.send("go")
        await user.sees("under way", "running")
        await user.send("/resume earlier")
        await user.dialog("Resume")
        await user.press("enter")
        await user.sees("This stops 1 subagent: a.")
        await user.press("y")
        await user.sees("› an earlier talk")
        await until(lambda: next(request for request in server.requests if request.is_child).closed)


async def test_the_status_line_says_what_is_wrong_with_the_sandbox_and_the_disk(chat, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "bwrap" else which(name))

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("bandstand.runtime.base.jsonl.append", full)
    async with chat(size=(160, 40), approval_policy="workspace") as user:
        await user.sees("commands ask: ", "bubblewrap is not installed" if sys.platform == "linux" else "Linux")
        await user.send("go")
        await user.sees("not saved")


async def test_a_rate_limit_counts_down_until_escape(chat, server):
    server.script(Reply(status=429, headers={"Retry-After": "600"}))
    async with chat() as user:
        await user.send("go")
        await until(lambda: re.search(r"(?i)retry.* in (\d+ s|\d+:\d\d)", user.text()))
        await user.press("escape")
        await user.sees("Interrupted.", "› go")


async def test_the_list_and_the_status_line_say_who_is_rate_limited(chat, server):
    server.limit(at_once=1)
    server.respond = cast([[spawn("a"), spawn("b"), spawn("c"), WAIT], "end"], others=[held()])
    async with chat() as user:
        await user.send("go")
        await user.sees("rate limited  waiting its turn at openai", "2 rate limited")


async def test_a_paste_past_the_limit_is_refused_and_the_draft_kept(chat):
    async with chat() as user:
        await user.type("mine")
        await user.paste("x" * 2_000_001)
        await user.sees("over the limit of 2 million")
        assert user.draft == "mine"


async def test_a_fault_in_a_widgets_handler_is_one_line_and_the_chat_goes_on(chat, monkeypatch):
    async with chat() as user:
        monkeypatch.setattr(user.chat.composer, "_collapsed", lambda text: 1 / 0)
        await user.paste("text")
        await until(lambda: user.app.faults)
        user.app.faults.clear()
        assert (user.app.failure, user.app.return_code) == ("", None)
