"""Random spawns, pauses, messages, stops and caps must leave no hang, leaked slot, lost answer or bad history."""

import asyncio
import random
import re

import pytest

from bandstand.runtime import Answer
from bandstand.runtime.api import updates as up
from support.driving import until
from support.server import FORMATS, WAIT, Reply, call

# The report on an unfinished child quotes its last tool results, which may hold an answer that it was given.
QUOTED_WORK = re.compile(r'"partialWork(Preview)?": "(\\.|[^"\\])*"')


# The seeds are shared among the formats so that each format meets each number of slots.
@pytest.mark.parametrize(("seed", "format"), [(seed, FORMATS[(seed + seed // 3) % 3]) for seed in range(12)])
async def test_random_events(start, server, speak, configure, seed, format):
    speak(format)
    configure(maxLiveSubagents=1 + seed % 3, maxSubagentIterations=8)
    user, answers, calming = random.Random(seed), iter(range(10**6)), []

    def respond(request):
        model = random.Random(f"{seed} {request.task} {request.step}")
        own = re.findall(r'"agentId": "(a\d+)"', "".join(request.results)) or ["a0"]
        action = model.choice(["pause", "resume", "message", "cancel"])
        moves = [
            [call("spawn_subagent", task=f"task {model.random()}")],
            [call("map_subagents", task="part {{input}}", inputs=[model.random(), model.random()])],
            [call("steer_subagent", agentId=model.choice(own), action=action, message="guidance")],
            [call("ls"), WAIT],
            [call("write_file", path="f", content=str(model.random()))],
            [],
        ]
        calls = (
            [] if calming else model.choices(moves, [2, 1, 2, 2, 1, 4] if request.is_child else [4, 2, 2, 2, 1, 2])[0]
        )
        return Reply("" if calls else f"answer <{next(answers)}>", calls, pace=model.choice([0, 0.002]))

    server.respond = respond
    chat = await start()
    team, typed = chat.engine.team, []
    for step in range(600):
        # On a busy machine the model gets less done between two events, so the user goes on for longer.
        if step >= 120 and len(team.agents) > 2:
            break
        child = user.choice(chat.view.subagents() or [chat.view.lead]).id
        event = user.choice(
            ["say", "say", "tell", "pause", "resume", "stop", "carry_on", "interrupt", "cap", "answer"] * 2 + ["say"]
        )
        if event in ("say", "tell"):
            typed.append(f"message <{step}>")
            await chat.say(typed[-1], child if event == "tell" else "lead")
        elif event == "cap":
            await chat.do(chat.choose(max_cost=chat.view.total.cost + user.choice([0, 0.03, 5, 5])))
        elif event == "answer":
            for request in list(chat.view.requests):
                chat.answer(request, Answer(user.random() < 0.8))
        elif event == "interrupt":
            chat.interrupt()
        elif child != "lead":
            await chat.do(getattr(chat, event)(child))
        await asyncio.sleep(user.choice([0, 0, 0.002, 0.01]))
        assert len(team.slots.holders) <= team.slots.size
        assert all(team.agents[key].live for key in (*team.slots.holders, *team.slots.line))

    calming.append(True)
    await chat.do(chat.choose(max_cost=float("inf")))

    def settled():
        for request in list(chat.view.requests):
            chat.answer(request, Answer(True, "off"))
        for agent in team.agents.values():
            if agent.paused_by:
                chat.resume(agent.id)
        return chat.engine.turns.idle

    await until(settled)
    assert (await chat.ask("sum up")).ok
    assert (team.slots.holders, team.slots.line, chat.engine.budget._reserved, chat.view.requests) == (
        set(),
        [],
        {},
        {},
    )
    assert not chat.view.busy
    assert chat.view.cost == pytest.approx(chat.engine.budget.cost)
    assert len(team.agents) > 2

    def heard(agent):
        told = (message for message in agent.history.messages if not message.get("display", {}).get("news"))
        text = "".join(message["content"] for message in told if message["role"] != "assistant")
        return QUOTED_WORK.sub("", text)

    for agent in team.agents.values():
        if agent.parent and agent.ending.state == "done":
            times = sum(heard(each).count(agent.ending.answer) for each in agent.parent.lineage())
            assert times == 1, f"the answer of {agent.id} was given {times} times"
    everything = "".join([*map(heard, team.agents.values()), *(each.text for each in chat.of(up.DraftReturned))])
    assert [everything.count(text) for text in typed] == [1] * len(typed)
