"""Plan mode, and the plan that comes of it."""

import pytest

from bandstand.runtime import Options
from bandstand.runtime.api.options import POLICY_NAMES
from bandstand.runtime.api.updates import Asked
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.goals.commands import ResumeGoal, SetGoal
from bandstand.runtime.features.plans.commands import AcceptPlan, EditPlan, SetPlanMode, check_named_in
from support.copies import Crew, merge
from support.driving import Driven, until
from support.mcp_plain import entry, listed
from support.server import WAIT, call, cast, held, sh, spawn

PLAN = "# Mend the till\n\n1. Round  half up.\n\nCheck: `test -f fixed`"
FIX = call("write_file", path="fixed", content="x")


async def order(chat, command):
    await chat.do(chat.request(command))


@pytest.fixture
def history(git, project, write):
    write(project / "till.py", "total = 1\n")
    git("add", ".")
    git("commit", "-qm", "Open the till")


@pytest.fixture
def planned(start, server):
    """A conversation whose plan waits on its card, and the request."""

    async def planned(*later, **options):
        server.script(PLAN, *later)
        chat = await start(plan=True, **options)
        await chat.ask("mend the till")
        return chat, await chat.asked()

    return planned


@pytest.mark.parametrize("policy", POLICY_NAMES)
async def test_the_whole_tree_reads_unasked_and_changes_nothing(start, server, history, git, configure, policy):
    configure(autoApprovedCommands=["touch", "git commit"])
    reads = [
        call("read_file", path="till.py"),
        sh("git --no-pager log --oneline | head -5"),
        sh("git blame till.py && git cat-file -p HEAD && git shortlog HEAD"),
        sh("sed -n 1p till.py"),
    ]
    changes = [
        FIX,
        call("edit_file", path="till.py", old="1", new="2"),
        sh("touch a"),
        sh("touch b", background=True),
        sh("git log > c"),
        sh("git log --output=d"),
        sh("sed -n -i 1d till.py"),
        sh("git commit --allow-empty -m more"),
        call("run_code", code="await write_file('e', 'x')"),
    ]
    server.respond = cast([[spawn("a"), *reads, *changes], WAIT, PLAN], a=[[*reads, *changes], "ok"])
    chat = await start(plan=True, approval_policy=policy)
    await chat.ask("plan it")
    child = [request for request in server.requests if request.is_child][-1]
    for request, results in ((child, child.results), (server.requests[-1], server.requests[-1].results[1:-1])):
        assert request.says("Plan mode is on")
        for result, expected in zip(
            results, ["total = 1", "Open the till", "Open the till", "total = 1"], strict=False
        ):
            assert expected in result
        assert ["plan mode is on" in result for result in results[len(reads) :]] == [True] * len(changes)
    await chat.asked()
    assert [request.kind for request in chat.of(Asked)] == ["plan"]
    assert (git("status", "--porcelain"), git("rev-list", "--count", "HEAD")) == ("", "1\n")


async def test_git_reads_as_models_write_it(use, history, git, project):
    git("tag", "v1")
    reads = [f"git -C {project} log --oneline", "git branch -a", "git tag", "git grep -n total", "git -C . grep total"]
    changes = ["git branch topic", "git tag v2", "git -C . commit --allow-empty -m more", "git grep -Otouch total"]
    results = await use(*map(sh, reads + changes), plan=True, approval_policy="read-only")
    for result, expected in zip(results, ["Open the till", "main", "v1", "py:1:total", "py:total"], strict=False):
        assert expected in result
    assert ["plan mode is on" in result for result in results[len(reads) :]] == [True] * len(changes)
    assert git("for-each-ref", "--format=%(refname:short)").split() == ["main", "v1"]


async def test_git_grep_asks_where_a_secret_is_tracked(use, history, git, project, write):
    write(project / ".env", "A=hush")
    git("add", ".env")
    assert "Declined" in await use(sh("git grep A="), plan=True, approval_policy="read-only")


async def test_only_mcp_tools_that_say_they_read_are_called(use, home, write):
    tools = [listed("look") | {"annotations": {"readOnlyHint": True}}, listed("send")]
    write(home.settings / "mcp.json", {"mcpServers": {"post": entry(tools=tools)}})
    looked, sent = await use(call("mcp_post_look"), call("mcp_post_send"), plan=True)
    assert "look got" in looked
    assert "plan mode is on" in sent


async def test_a_subagents_copy_is_neither_merged_nor_discarded(start, server, project):
    crew = Crew(start, server, project)
    await crew.child("a", FIX)
    await crew.do(SetPlanMode())
    assert "fixed" in await crew.lead(call("diff_subagent", agentId="a"))
    for change in (merge("a"), call("steer_subagent", agentId="a", action="discard")):
        assert "plan mode is on" in await crew.lead(change)
    assert (crew.record("a")["state"], (project / "fixed").exists()) == ("review", False)


async def test_a_secret_still_needs_approval(use, project, write):
    write(project / ".env", "A=hush")
    assert "Declined" in await use(sh("cat .env"), plan=True, approval_policy="read-only")


async def test_starting_it_declines_what_waits_and_leaves_the_prompts_start_alone(start, server, project):
    server.script(FIX, PLAN, "ok")
    chat = await start()
    await chat.say("mend the till")
    await chat.asked()
    await order(chat, SetPlanMode())
    await chat.idle()
    await order(chat, SetPlanMode(on=False))
    await chat.ask("go on")
    first, during, after = server.requests
    assert (during.says("Plan mode is on"), after.says("Plan mode has ended")) == (True, True)
    assert (first.system, first.tools) == (during.system, during.tools) == (after.system, after.tools)
    assert not (project / "fixed").exists()
    assert not chat.view.requests


async def test_a_plan_is_sent_back_and_the_next_is_accepted_with_a_plain_yes(planned, server, project):
    chat, _ = await planned("A better plan.", FIX, "Done.", approval_policy="high-risk")
    await chat.reply(False, text="round half to even")
    assert (await chat.reply()).body == "A better plan."
    await until(lambda: chat.view.lead.answer == "Done.")
    assert server.requests[1].last == "round half to even"
    assert (project / "fixed").exists()


async def test_a_message_sends_the_plan_back_too(planned, server):
    chat, first = await planned(held())
    await chat.say("think again")
    await until(lambda: not chat.view.requests)
    with pytest.raises(BandstandError, match="No plan waits"):
        await order(chat, AcceptPlan(first.id))
    assert chat.view.lead.facts.planning


async def test_an_edited_plan_is_the_one_accepted_and_survives_compaction_word_for_word(planned, server):
    chat, first = await planned()
    edited = PLAN.replace("half up", "half to even") + "\n" + "- And  one  more  step.\n" * 600 + "The end."
    await order(chat, EditPlan(edited))
    second = await until(lambda: next((each for each in chat.view.requests.values() if each is not first), None))
    with pytest.raises(BandstandError, match="has changed"):
        await order(chat, AcceptPlan(first.id))
    server.respond = lambda request: "A summary." if request.is_summary else "word " * 2000
    await order(chat, AcceptPlan(second.id, "workspace"))
    await chat.idle()
    assert server.requests[-1].says(edited)
    assert chat.view.status.policy == "workspace"
    for _ in range(2):
        await chat.ask("more")
        await chat.do(chat.compact())
        await chat.idle()
    await chat.ask("and now?")
    assert "A summary." in server.requests[-1].task
    assert edited in server.requests[-1].task


async def test_a_plan_becomes_a_goal(planned):
    chat, request = await planned("Done.", FIX, "Done.")
    await order(chat, AcceptPlan(request.id, "high-risk", as_goal=True, check=check_named_in(request.body)))
    await chat.idle()
    goal = chat.view.lead.facts.goal
    assert (goal["text"], goal["state"], goal["cycles"]) == ("Carry out the plan: Mend the till", "met", 2)


async def test_plan_mode_pauses_a_goal_and_keeps_it_paused(start, server):
    server.script(held())
    chat = await start()
    await order(chat, SetGoal("mend the till", "touch ran"))
    await until(lambda: server.requests)
    await order(chat, SetPlanMode())
    await chat.idle()
    assert chat.view.lead.facts.goal["state"] == "paused"
    with pytest.raises(BandstandError, match="Plan mode allows no work"):
        await order(chat, ResumeGoal())


async def test_no_card_comes_while_subagents_still_study(start, server):
    slow = held()
    server.respond = cast([spawn("a"), "I am waiting.", PLAN], a=[slow])
    chat = await start(plan=True)
    await chat.say("plan it")
    await until(lambda: chat.view.lead.answer)
    slow.hold.set()
    await chat.asked()
    assert [request.body for request in chat.of(Asked)] == [PLAN]


async def test_a_runs_plan_waits_in_the_chat_and_plan_mode_does_not_come_back_once_left(server):
    server.script(PLAN, "Done.")
    async with Driven(Options(plan=True), id="p") as chat:
        assert (await chat.ask("plan it")).answer == PLAN
    async with Driven(id="p", attended=True) as chat:
        assert (await chat.reply()).body == PLAN
        await until(lambda: chat.view.lead.answer == "Done.")
    async with Driven(id="p", attended=True) as chat:
        assert not chat.view.lead.facts.planning


async def test_the_model_is_told_again_after_an_undo_took_the_news_away(planned, server):
    chat, _ = await planned(PLAN)
    await chat.do(chat.undo())
    await chat.ask("mend the door")
    assert not server.requests[-1].says("mend the till")
    assert server.requests[-1].says("Plan mode is on")


@pytest.mark.parametrize(
    ("line", "check"),
    [("**Check:** `make test`", "make test"), ("- Check: `a && b`.", "a && b"), ("Check that `x` is set", "")],
)
def test_the_check_that_a_plan_names(line, check):
    assert check_named_in(f"# Plan\n\n{line}\n") == check


async def test_the_check_that_plan_mode_stops_is_not_said_to_run_on(start, server, project):
    chat = await start(approval_policy="high-risk")
    await order(chat, SetGoal("mend the till", "touch ../checking; sleep 600"))
    await until((project.parent / "checking").exists)
    await order(chat, SetPlanMode())
    await chat.idle()
    assert "already runs" not in chat.notices()
