import pytest

from bandstand.runtime import Options
from bandstand.runtime.api.commands.team import StopJob
from bandstand.runtime.api.updates import CommandEnded, Notice, ToolProgress
from bandstand.runtime.engine import turns
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.background.commands import SendToBackground
from support.driving import Driven, until
from support.sandboxing import needs_sandbox
from support.server import call, cast, held, sh, spawn

# It runs until the test makes the file `go`.
GATED = "echo early; until [ -e go ]; do sleep 0.02; done; echo boom; exit 3"


@pytest.fixture
def begin(start):
    async def begin(policy="high-risk", **options):
        chat = await start(approval_policy=policy, **options)
        await chat.say("build it")
        return chat

    return begin


def ends_in(request):
    return [each["content"] for each in request.messages if "[Bandstand] Your background" in str(each["content"])]


@pytest.mark.parametrize("policy", ["high-risk", pytest.param("workspace", marks=needs_sandbox)])
async def test_a_failure_after_the_turn_is_shown_and_gives_the_agent_a_turn(begin, server, project, policy):
    server.script(sh(GATED, background=True), "It is building.", "The build failed.")
    chat = await begin(policy)
    await chat.idle()
    [running] = chat.view.status.background
    assert (running["agent"], running["command"]) == ("lead", GATED)
    (project / "go").touch()
    await until(lambda: len(server.requests) == 3)
    await chat.idle()
    [told] = ends_in(server.requests[-1])
    assert "failed with exit code 3" in told and "early\nboom" in told
    [ended] = chat.of(CommandEnded)
    assert (ended.call_id, ended.status, ended.output) == (running["call_id"], "error", "early\nboom")
    assert not chat.view.status.background


async def test_an_agent_at_work_hears_before_its_next_call(begin, server, project):
    thinking = held("", calls=[call("ls")])
    server.script(sh(GATED, background=True), thinking, call("ls", path="."), "done")
    chat = await begin()
    await until(lambda: len(server.requests) == 2)
    (project / "go").touch()
    await until(lambda: chat.of(CommandEnded))
    thinking.hold.set()
    await chat.idle()
    assert [len(ends_in(request)) for request in server.requests] == [0, 0, 1, 1]


async def test_an_end_is_not_lost_to_a_call_that_the_limit_refuses(begin, server):
    server.script([sh("exit 3", background=True), sh("sleep 0.1")], "ok")
    chat = await begin(max_iterations=1)
    await until(lambda: chat.of(CommandEnded))
    await chat.idle()
    await chat.ask("and?")
    assert len(server.requests) == 2 and len(ends_in(server.requests[-1])) == 1


@pytest.mark.parametrize("follow", [call("read_command_output", id="c1", wait=60), call("stop_command", id="c1")])
async def test_an_end_that_the_agent_saw_for_itself_is_not_told_again(begin, server, follow):
    command = "sleep 60" if follow[0] == "stop_command" else "exit 3"
    server.script([sh(command, background=True), follow], "done")
    chat = await begin()
    await chat.idle()
    assert len(server.requests) == 2 and not ends_in(server.requests[-1])
    assert len(chat.of(CommandEnded)) == 1


async def test_a_command_that_the_user_stops_costs_no_turn(begin, server):
    server.script(sh(GATED, background=True), "It is building.", "ok")
    chat = await begin()
    await chat.idle()
    await chat.do(chat.request(StopJob("c1")))
    await until(lambda: chat.of(CommandEnded))
    await chat.idle()
    assert len(server.requests) == 2 and chat.of(CommandEnded)[0].status == "interrupted"
    await chat.ask("and?")
    assert "was stopped" in ends_in(server.requests[-1])[0]


async def test_commands_cannot_give_an_agent_turns_for_ever(begin, server, monkeypatch, project):
    monkeypatch.setattr(turns, "MAX_TURNS_FOR_COMMANDS", 2)
    again = sh("until rm go 2>/dev/null; do sleep 0.02; done; exit 1", background=True)
    server.respond = lambda request: "Started." if request.messages[-1]["role"] == "tool" else again
    chat = await begin()
    for ended in (1, 2, 3):
        await chat.idle()
        (project / "go").touch()
        await until(lambda ended=ended: len(chat.of(CommandEnded)) == ended)
    await chat.idle()
    assert len(server.requests) == 6
    assert "with your next message" in chat.of(Notice)[-1].text


async def test_the_lead_hears_of_what_a_finished_child_left_running(begin, server, project):
    server.respond = cast([spawn("builder"), "ok"], builder=[sh(GATED, background=True), "Started."])
    chat = await begin()
    await chat.reaches("builder", "done")
    await chat.idle()
    (project / "go").touch()
    await until(lambda: server.requests[-1].says("that builder left running failed with exit code 3"))
    assert not server.requests[-1].is_child


async def test_the_user_sends_a_running_command_to_the_background(begin, server, project):
    server.script(sh(GATED), "Going on.", "It failed.")
    chat = await begin()
    await until(lambda: any("early" in update.output for update in chat.of(ToolProgress)))
    assert await chat.do(chat.request(SendToBackground())) == ["c1"]
    await chat.idle()
    assert server.requests[-1].last.startswith("early\n[The user sent it to the background as c1")
    with pytest.raises(BandstandError, match="not waiting for a command"):
        await chat.do(chat.request(SendToBackground()))
    (project / "go").touch()
    await until(lambda: len(server.requests) == 3)
    assert "exit code 3" in server.requests[-1].last and server.requests[-1].last.endswith("boom")


async def test_a_resumed_agent_knows_that_its_server_is_gone(server):
    server.script(sh("sleep 60", background=True), "It is up.", "ok")
    async with Driven(Options(approval_policy="high-risk"), id="t") as chat:
        await chat.ask("serve")
    async with Driven(id="t") as chat:
        assert not chat.view.status.background
        await chat.ask("and?")
    assert "c1 was stopped" in ends_in(server.requests[-1])[0]


@pytest.mark.parametrize("attended", [True, False])
async def test_an_agent_that_will_get_no_other_turn_is_told_to_wait(start, server, attended):
    server.script("ok")
    await (await start(attended=attended)).ask("go")
    assert ("first wait for any background command" in server.requests[0].system) is not attended
