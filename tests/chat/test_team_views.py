"""The team's block in the transcript, the side pane and the overview."""

import json
import random

import pytest
from rich.cells import cell_len

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.view import AgentView, ConversationView, Entry, State
from bandstand.widgets.drawing.agents import by_urgency
from bandstand.widgets.outline import Group, Outline
from bandstand.widgets.overview import arrange
from support.driving import until
from support.server import WAIT, Reply, call, cast, held, sh, spawn


def brief(name, task):
    return call("spawn_subagent", name=name, task=task)


def transcript(user):
    return "\n".join(line.text for _, line in user.chat.transcript.rows)


async def test_a_delegation_is_one_live_block_that_folds_to_each_answer(chat, server, project):
    (project / "a.txt").write_text("text")
    answer = held("It is **fine**:\n\n" + "".join(f"- point {n}\n" for n in range(12)), hold_after=1)
    server.respond = cast(
        [[brief("reader", "Read the file"), brief("broken", "Go wrong")], WAIT, "the end"],
        **{"Read the file": [call("read_file", path="a.txt"), answer], "Go wrong": [Reply(status=400, error="no")]},
    )
    async with chat() as user:
        await user.send("go")
        await user.sees("Started 2 subagents · 1 failed · 1 running", "reader  Read the file", "Read a.txt · 1 line")
        await user.sees("✗ broken  failed", "… It is fine", "Waiting for 1 subagent")
        answer.hold.set()
        await user.sees("the end", "✗ Started 2 subagents", "✓ reader  done", "It is fine:", "• point 0")
        assert not any(word in user.text() for word in ("Read a.txt", "point 11", "_subagent", "agentId"))
        await user.click("✓ reader  done")
        await user.sees("• point 11")
        await user.click("✓ reader  done")
        await user.no_longer_sees("point 11")
        await user.click("Waited for subagents")
        await user.press("ctrl+l")
        await user.sees("• point 11", "broken  failed  openai rejected")
        assert not any(word in user.text() for word in ("\\n", "agentId", "**"))


async def test_what_was_done_to_a_child_is_recorded_in_its_block_and_survives_resuming(chat, server):
    steer = call("steer_subagent", agentId="a1", action="message", message="be brief")
    server.respond = cast([spawn("one"), steer, "under way"], one=[Reply("Looking.", [call("ls")], pace=0.05)])
    deeds = (
        "messaged it: be brief",
        "You paused it",
        "You resumed it",
        "You messaged it: look in api",
        "You stopped it",
    )
    async with chat(id="talk") as user:
        await user.send("go")
        await user.sees("under way", "✓ Messaged one: be brief", deeds[0])
        await user.press("down", "p")
        await user.reaches("one", "paused")
        await user.press("p", "escape")
        await user.send("@one look in api")
        await user.sees(*deeds[1:4])
        await user.press("down", "x")
        await user.sees(deeds[4])
    async with chat(id="talk") as user:
        await user.press("ctrl+o", "ctrl+home")
        await user.sees(*deeds)


async def test_a_reopened_conversation_has_each_block_where_it_was(chat, server):
    mapped = call("map_subagents", task="{{input}}", name="late", inputs=["x", "y"])
    server.respond = cast([spawn("early"), WAIT, Reply("Between.", [mapped]), WAIT, "the end"], others=["answered"])
    drawn = []
    for typed in ("go", ""):
        async with chat(id="talk") as user:
            await user.send(typed)
            await user.sees("the end")
            drawn.append([line[:40] for line in transcript(user).split("\n")])
    assert drawn[0] == drawn[1]


async def test_a_wait_far_below_the_block_shows_who_is_still_at_work(chat, server):
    steps = [Reply(f"Step {number}.", [call("ls")]) for number in range(4)]
    server.respond = cast(
        [[spawn("slow"), spawn("quick")], *steps, WAIT, "the end"], slow=[slow := held()], quick=["ok"]
    )
    async with chat(size=(80, 24)) as user:
        await user.send("go")
        await user.sees("● Waiting for 1 subagent", "╰ ● slow")
        slow.hold.set()
        await user.sees("the end")
        assert "Waiting for" not in user.text()


async def test_a_copys_changes_show_in_the_list_and_are_a_key_away(chat, server, project):
    (project / "a.txt").write_text("old\n")
    edit = call("edit_file", path="a.txt", old="old", new="new\nmore")
    merge = call("merge_subagent", agentId="a1")
    server.respond = cast([spawn("fix", isolation="worktree"), WAIT, "review it", merge, "the end"], fix=[edit, "ok"])
    async with chat(size=(80, 24), approval_policy="workspace") as user:
        await user.send("go")
        await user.sees("review it", "Changes", "1 file +2 −1 to review")
        for keys in (["ctrl+t", "d"], ["f2", "d"]):
            await user.press(*keys)
            await until(lambda: user.app.screen is not user.chat)
            await user.sees("a.txt", "more")
            await user.press("escape")
            await user.back_in_chat()
        await user.press("escape")
        await user.send("merge")
        await user.sees("✓ Merged fix · 1 file", "1 file +2 −1 merged", "the end")
        await user.press("ctrl+home")
        await user.sees("The lead merged its changes")


async def test_the_side_pane_follows_the_selection_on_a_wide_screen(chat, server):
    server.respond = cast(
        [[spawn("one"), spawn("two")], "under way"],
        others=[lambda request: held(f"## Notes of {request.task} so far", hold_after=2)],
    )

    def beside(user):
        return "\n".join(line[90:] for line in user.lines()[:25])

    async with chat(size=(160, 40)) as user:
        await user.send("go")
        await until(lambda: "Notes of one" in beside(user))
        await user.press("down", "j")
        await until(lambda: "Notes of two" in beside(user) and "under way" in transcript(user))
        assert "Notes of one" not in beside(user)
        await user.press("s")
        await until(lambda: "Notes of two" not in beside(user))
        await user.press("s", "escape", "z")
        await until(lambda: "Notes of two" in beside(user))
        await user.pilot.resize_terminal(120, 40)
        await user.no_longer_sees("direct it")
        assert user.draft == "z"


async def test_the_overview_puts_first_who_needs_the_user_and_has_the_lists_keys(chat, server, project):
    working = [Reply("Looking.", [call("ls")], pace=0.05)]
    asking = [lambda request: sh(f"touch {request.task}"), "made"]
    server.respond = cast([[spawn(name) for name in "abcd"], "under way"], a=working, b=working, others=asking)
    async with chat() as user:
        await user.press("f2")
        await user.sees("There are no subagents yet")
        await user.send("go")
        await user.sees("under way", "1 of 2")
        await user.press("f2")
        await user.sees("4 subagents  2 need you · 2 running", "c wants to run")
        assert user.place_of("◆ d")[1] < user.place_of("● a")[1]
        await user.press("right")
        await user.sees("d wants to run")
        await user.card()
        await user.press("ctrl+y")
        await user.reaches("d", "done")
        assert [path.name for path in project.iterdir()] == ["d"]
        await user.click("● b")
        await user.press("p", "left", "x")
        await user.reaches("b", "paused")
        await user.reaches("a", "stopped")
        await user.press("z", "escape")
        await user.sees("under way")
        assert (user.draft, user.chat.card.request.body) == ("z", "touch c")
        await user.press("f2", "enter")
        await user.sees("lead › c")


async def test_each_of_a_hundred_can_be_reached_in_the_overview_at_80x24(chat, server):
    mapped = call("map_subagents", task="{{input}}", name="part", inputs=[f"t{n}" for n in range(100)])
    server.respond = cast([mapped, WAIT], others=[held()])
    async with chat(size=(80, 24)) as user:
        await user.send("go")
        await user.sees("Started 100 subagents · 90 queued · 10 running", "│ ● ● ● ● ● ● ● ● ● ● ○ ○")
        await user.press("f2")
        await user.sees("At work · 10", "Queued · 90", "● part-1")
        await user.press("G")
        await user.sees("›○ part-100")
        await user.press("x")
        await user.reaches("part-100", "stopped")
        await user.sees("Ended · 1", "›■ part-100")


async def test_the_list_is_labelled_and_says_who_has_been_silent(chat, server):
    server.respond = cast([spawn("one"), "under way"], one=[held()])
    async with chat() as user:
        await user.send("go")
        await user.sees("under way", "thinking", "Subagent", "State", "Doing", "Time", "Steps", "Tokens", "Cost")
        assert "silent" not in user.text()
        user.app.now = lambda: user.child("one").heard_at + 130.5
        user.redraw()
        await user.sees("silent for 2:10 · thinking", "… silent for 2:10")


def test_a_command_that_ends_before_its_call_has_returned_still_marks_the_row():
    made = {"id": "c", "function": {"name": "execute_command", "arguments": json.dumps({"command": "false"})}}
    view = ConversationView(
        [
            up.MessageAdded(up.LEAD, {"role": "assistant", "content": "", "tool_calls": [made]}),
            up.CommandEnded(up.LEAD, "c", "error", "exit 1"),
        ]
    )
    view = Snapshot.of(view).into_view()
    view.apply(up.MessageAdded(up.LEAD, {"role": "tool", "tool_call_id": "c", "content": "Started."}))
    assert [(entry.status, entry.display.summary) for entry in view.lead.entries] == [("error", "exit 1")]


@pytest.mark.parametrize("seed", range(30))
def test_an_outline_kept_up_step_by_step_is_the_one_made_at_once(seed):
    chance = random.Random(seed)
    entries, agents, kept = [], {}, Outline(lambda group: False)

    def shape(outline):
        outline.update(entries, agents)
        return [(each.entries, each.children) if isinstance(each, Group) else each for each in outline.sections]

    for _ in range(60):
        waiting = [entry for entry in entries if entry.status == "pending"]
        if waiting and chance.random() < 0.5:
            entry = chance.choice(waiting)
            entry.status = chance.choice(["ok", "ok", "error"])
            if entry.name == "spawn_subagent" and entry.status == "ok":
                entry.started = (key := str(len(agents)),)
                agents[key] = AgentView(key)
        elif name := chance.choice(["read_file", "grep", "spawn_subagent", "wait_subagents", "edit_file", "", ""]):
            entries.append(Entry("tool", name=name, status="pending"))
        else:
            entries.append(Entry(chance.choice(["reasoning", "reply"])))
        assert shape(kept) == shape(Outline(lambda group: False))


@pytest.mark.parametrize("seed", range(30))
def test_the_overview_places_everyone_once_and_in_order(seed):
    chance = random.Random(seed)
    size = chance.choice([1, 3, 9, 30, 100])
    team = by_urgency(AgentView(str(n), f"名前-{n}", state=chance.choice(list(State))) for n in range(size))
    width = chance.randrange(20, 220)
    shelves = arrange(team, width, chance.randrange(0, 50))
    assert [agent for shelf in shelves for agent in shelf.agents] == team
    assert all(width // shelf.across > cell_len(agent.name) for shelf in shelves for agent in shelf.agents)


async def test_the_screen_says_what_was_cut_short_and_which_other_conversation_waits(chat, server):
    server.respond = cast([spawn("one"), WAIT, "the end"], one=["ok"])
    async with chat() as user:
        await user.send("go")
        await user.sees("the end")
        await user.idle()
        copy = {"state": "review", "files": 1, "added": 2, "removed": 0, "changed": {}, "checked": None}
        user.view.apply(up.RunEnded("a1", State.STOPPED, cut_short=True))
        user.view.apply(up.StatusChanged(up.LEAD, {"others_waiting": ["Port it"]}))
        user.view.apply(up.FactsChanged(up.LEAD, {"copy": copy}))
        user.redraw()
        await user.sees("■ cut short", '◆ "Port it" needs you', "private copy +2 −0")


async def test_a_team_is_not_said_to_be_stopped_when_it_was_cut_short(chat, server):
    server.respond = cast([[spawn("one"), spawn("two")], WAIT, "the end"], others=["ok"])
    async with chat() as user:
        await user.send("go")
        await user.sees("the end")
        await user.idle()
        user.view.apply(up.RunEnded("a1", State.STOPPED, cut_short=True))
        user.view.apply(up.RunEnded("a2", State.STOPPED))
        user.redraw()
        await user.sees("1 stopped · 1 cut short")
