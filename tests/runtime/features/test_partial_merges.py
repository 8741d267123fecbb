"""A team under a goal mends a suite that fails already, although the project's check guards each merge."""

import pytest

from bandstand.runtime.api.updates import Asked
from bandstand.runtime.features.goals.commands import ChangeGoal, ResumeGoal, SetGoal
from support.copies import Crew, isolated, merge, put
from support.server import WAIT

CHECK = "test -f a && test -f b && ! test -f bad"


@pytest.fixture
def crew(start, server, project):
    return Crew(start, server, project)


async def send_after(crew, *, attended=True, **goal):
    """Two subagents each mend a half, and the lead merges both."""
    chat = await crew.open(check=CHECK, attended=attended)
    for name in "ab":
        crew.queue(name, put(name, "x"))
    crew.queue("lead", [isolated("a"), isolated("b")], WAIT, WAIT, merge("a"), merge("b"))
    await crew.do(SetGoal("mend both", **{"max_cycles": 1} | goal))
    return chat


async def ended(chat):
    await chat.idle()
    return chat.view.lead.facts.goal


async def test_the_user_is_told_and_is_asked_once(crew):
    chat = await send_after(crew)
    assert "also guards merges" in chat.notices()
    assert "fails without it too" in (await chat.reply()).body
    goal = await ended(chat)
    assert (goal["state"], len(chat.of(Asked))) == ("met", 1)
    assert "The check still fails" in crew.results("lead")[-2]
    assert "The check passed" in crew.results("lead")[-1]
    assert "Merged while the project's check still failed: the work of a." in goal["report"]


async def test_a_no_holds_for_the_goal_until_the_user_allows_it(crew, project):
    chat = await send_after(crew)
    await chat.reply(False)
    goal = await ended(chat)
    assert (goal["state"], len(chat.of(Asked)), (project / "a").exists()) == ("out of cycles", 1, False)
    await crew.do(ChangeGoal(partial_merges=True))
    crew.queue("lead", merge("a"), merge("b"))
    await crew.do(ResumeGoal())
    assert (await ended(chat))["state"] == "met"


@pytest.mark.parametrize(("allowed", "state"), [(True, "met"), (False, "out of cycles")])
async def test_unattended_only_the_flag_allows_it(crew, allowed, state):
    goal = await ended(await send_after(crew, attended=False, partial_merges=allowed))
    assert goal["state"] == state
    assert ("--partial-merges lets such work land" in goal["report"]) is not allowed


async def test_it_never_covers_work_that_breaks_the_check_and_ends_with_the_goal(crew, project):
    chat = await crew.open(check="! test -f bad")
    crew.queue("c", put("bad", "x"))
    crew.queue("lead", isolated("c"), WAIT, merge("c"))
    await crew.do(SetGoal("go", partial_merges=True))
    assert (await ended(chat))["state"] == "met"
    assert not (project / "bad").exists()

    (project / "bad").write_text("x")
    await crew.child("d", put("d", "x"))
    assert "Nothing was merged" in await crew.lead(merge("d"))


async def test_the_flag_answers_a_card_that_waits(crew):
    chat = await send_after(crew)
    await chat.asked()
    await crew.do(ChangeGoal(partial_merges=True))
    assert (await ended(chat))["state"] == "met"
