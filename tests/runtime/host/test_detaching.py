"""Runtimes that lose and regain their screens, over real sockets."""

import json
import re
import shlex
import shutil
import socket
import stat
import sys
import threading
from pathlib import Path

import pytest
from aiohttp import web

from bandstand.runtime import Options
from bandstand.runtime.api.client import Open, Target
from bandstand.runtime.api.commands.conversations import Rename
from bandstand.runtime.api.commands.live import Detach
from bandstand.runtime.api.commands.turns import RunCommand, Send
from bandstand.runtime.api.unmerged import unmerged_warning, unmerged_work
from bandstand.runtime.base.home import Home
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.goals.commands import SetGoal
from bandstand.runtime.features.plans.commands import SetPlanMode
from bandstand.runtime.features.workflows.commands import BeginWorkflow
from bandstand.runtime.host import absence, door, sockets
from bandstand.runtime.host.live import list_live, stop_live
from bandstand.runtime.host.local import LocalClient
from bandstand.runtime.host.remote import AttachedElsewhereError, SocketClient
from bandstand.runtime.store.listing import list_conversations
from support.copies import isolated
from support.driving import wait_until
from support.live import Front
from support.sandboxing import needs_sandbox
from support.server import WAIT, call, cast, held, sh, spawn

GATED = call("write_file", path="made", content="x")


@pytest.fixture
def begin(server, home, project, monkeypatch):
    """Opens a conversation in a runtime of its own, and sends it a message."""
    monkeypatch.setattr(absence, "SETTLE_SECONDS", 0.02)
    fronts = []

    def begin(text="go", id="talk", home=home, **options):
        target = Target(home, project, Options(**options), id)
        fronts.append(front := Front(LocalClient(target)))
        front.do(Open(target))
        if text:
            front.do(Send(text))
        return front

    yield begin
    for front in fronts:
        front.client.shut_down()
        front.ends()


@pytest.fixture
def attach(home):
    def attach(home=home, *, serve=True, take_over=False):
        front = Front(SocketClient.attach(list_live(home)[0], take_over=take_over), serve=serve)
        wait_until(lambda: front.snapshots or not serve)
        return front

    return attach


@pytest.fixture
def notified(server, configure):
    """What a notification service on the scripted server has been sent."""
    messages = []

    async def receive(request):
        messages.append(await request.json())
        return web.json_response({})

    server.routes["/hook"] = receive
    configure(notify=[f"json://127.0.0.1:{server.port}/hook"])
    return messages


def reaches(home, state):
    wait_until(lambda: [each.state for each in list_live(home)] == [state])


def test_attaching_shows_half_a_reply_a_waiting_card_and_what_happened_meanwhile(begin, attach, server, home, project):
    half, quick = held("The first half. The second.", hold_after=2, size=8), held("quick is done")
    server.respond = cast([[spawn("a"), spawn("b"), spawn("c")], "under way"], a=[half], b=[GATED, "made"], c=[quick])
    first = begin()
    first.asked()
    first.do(Detach())
    first.client.stop()
    quick.hold.set()
    wait_until(lambda: "quick is done" in server.requests[-1].last)
    assert (first.parted, [(each.state, each.attached) for each in list_live(home)]) == (
        "detached",
        [("needs you", False)],
    )
    second = attach()
    wait_until(lambda: "The first" in second.text("a1"))
    assert "second" not in second.text("a1")
    assert "1 subagent done, 1 request waiting, about $0.0" in second.text()
    assert not (project / "made").exists()
    second.answer()
    half.hold.set()
    wait_until(lambda: (project / "made").exists() and "The first half. The second." in second.text("a1"))
    second.client.stop()
    first.ends()
    assert not list_live(home) and not sockets.socket_paths(home)


@pytest.mark.parametrize(
    ("setting", "cap", "outcome"),
    [("auto", 5, "detached"), ("auto", None, "paused"), ("continue", None, "detached"), ("pause", 5, "paused")],
)
def test_a_hang_up_continues_under_a_cap_and_otherwise_pauses(
    begin, attach, server, configure, home, setting, cap, outcome
):
    configure(onHangup=setting)
    server.respond = cast([spawn("a"), "under way", "all read"], a=[last := held("a is done")])
    front = begin(max_cost=cap)
    front.sees("under way")
    wait_until(lambda: front.view.lead.state.ended and len(server.requests) == 3)
    front.do(Detach(hung_up=True))
    last.hold.set()
    assert front.parted == outcome
    if outcome == "paused":
        reaches(home, "paused")
        back = attach()
        back.asked("Go on")
        assert len(server.requests) == 3
        back.answer() if cap else back.do(Send("and now?"))
        back.sees("all read")
        assert not back.view.requests
    else:
        front.ends()
        assert "a is done" in server.requests[-1].last


def test_work_cut_short_is_not_blamed_on_the_user_and_one_answer_continues_it_all(begin, server, configure):
    configure(onHangup="stop")
    server.respond = cast([[spawn("a"), spawn("b"), WAIT]], others=lambda request: held())
    front = begin()
    wait_until(lambda: len(server.requests) == 3)
    front.do(Detach(hung_up=True))
    front.ends()
    server.respond = lambda request: "finished" if request.is_child or "finished" in request.last else WAIT
    again = begin(text="")
    assert [agent.cut_short for agent in again.view.agents.values()] == [True] * 3
    again.asked("Continue 3 agents")
    assert len(server.requests) == 3
    again.answer()
    wait_until(lambda: all(agent.state == "done" for agent in again.view.agents.values()))
    told = json.dumps([request.messages for request in server.requests[3:]])
    assert "Bandstand ended before you finished" in told and "user stopped" not in told


def test_the_lead_hears_from_continued_children_even_if_its_own_turn_had_ended(begin, server):
    server.respond = cast([spawn("a"), "under way", "all read"], a=[held()])
    front = begin()
    wait_until(lambda: len(server.requests) == 3 and front.view.lead.state.ended)
    front.client.shut_down()
    front.ends()
    server.respond = cast(["all read"], a=["a is done"])
    again = begin(text="")
    again.answer("Continue 1 agent")
    again.sees("all read")


def test_the_user_is_called_without_a_word_of_the_work_and_a_long_wait_ends_the_process(
    begin, attach, server, notified, monkeypatch
):
    server.script(asking := held(calls=[sh("echo hunter2 > made")]), last := held("the answer is hunter2"))
    front = begin("the password is hunter2")
    front.do(Detach())
    asking.hold.set()
    wait_until(lambda: notified)
    back = attach()
    back.answer()
    back.client.send(Detach())
    back.ends()
    last.hold.set()
    front.ends()
    assert [each["title"] for each in notified] == [
        "Bandstand: the work in shop needs you",
        "Bandstand: the work in shop is done",
    ]
    assert "bandstand attach talk" in notified[0]["message"] and "hunter2" not in json.dumps(notified)

    monkeypatch.setattr(absence, "LONGEST_WAIT_SECONDS", 0.2)
    front = begin(id="capped", max_cost=0)
    front.asked("cap")
    front.do(Detach())
    front.ends()
    assert ["spending cap" in each["title"] or "gave up" in each["title"] for each in notified[2:]] == [True, True]
    assert begin(text="", id="capped").view.lead.cut_short


def test_a_service_that_is_down_harms_nothing(begin, server, configure, dead_address):
    configure(notify=[dead_address.replace("http://", "json://") + "/secret-token", "nonsense"])
    server.script(reply := held())
    front = begin()
    wait_until(lambda: server.requests)
    front.do(Detach())
    reply.hold.set()
    front.ends()
    said = begin(text="").text()
    assert "address 1 of the setting notify (json)" in said and "address 2" in said and "secret-token" not in said
    assert "While you were away" in said


def test_a_message_that_a_failure_returns_while_nobody_is_there_is_kept(begin, server):
    server.script(cut := held(calls=[call("ls")]))
    front = begin(max_iterations=1)
    wait_until(lambda: server.requests)
    front.do(Send("and one more thing"))
    front.do(Detach())
    cut.hold.set()
    front.ends()
    assert begin(text="").drafts == ["and one more thing"]


def test_a_background_command_is_waited_for_but_not_for_ever(begin, server, project, monkeypatch):
    command = sh("until test -e go; do sleep 0.02; done", background=True)
    server.script([command, sh("sleep 600", background=True)], "started", "heard")
    monkeypatch.setattr(absence, "LONGEST_WAIT_FOR_COMMANDS_SECONDS", 600)
    front = begin(approval_policy="high-risk")
    wait_until(lambda: "started" in front.text() and front.view.lead.state.ended)
    front.do(Detach())
    assert front.parted == "detached"
    server.respond = lambda request: monkeypatch.setattr(absence, "LONGEST_WAIT_FOR_COMMANDS_SECONDS", 0) or "heard"
    (project / "go").touch()
    front.ends()
    assert "Your background command" in server.requests[-1].last


def test_of_two_attaches_at_once_one_wins_and_taking_over_dismisses_it(begin, attach, server, home):
    server.script(held())
    begin().do(Detach())
    outcomes, live = [], list_live(home)[0]

    def try_to_attach():
        try:
            outcomes.append(Front(SocketClient.attach(live)))
        except AttachedElsewhereError:
            outcomes.append(None)

    for _ in range(2):
        threading.Thread(target=try_to_attach).start()
    wait_until(lambda: len(outcomes) == 2)
    (winner,) = filter(None, outcomes)
    third = attach(take_over=True)
    winner.ends()
    winner.client.stop()
    third.do(Rename("still here"))
    assert (winner.parted, list_live(home)[0].title) == ("taken over", "still here")
    stop_live(home, live)
    third.ends()
    assert third.parted == "stopped elsewhere"


@pytest.mark.parametrize(
    "rubbish", [b"\xff\x00\n", b"[]\n", b"1 {}\n", b"1 \xff\n", b"[" * 100_000 + b"\n", b"x" * 300_000], ids=len
)
def test_rubbish_before_and_after_attaching_harms_nothing(begin, server, home, monkeypatch, rubbish):
    monkeypatch.setattr(door, "LONGEST_LINE", 200_000)
    server.script(reply := held())
    front = begin()
    front.do(Detach())
    for first in (b"", sockets.line_of({"do": "attach", "conversationId": "talk"})):
        with sockets.connect(Path(list_live(home)[0].socket), 60) as caller:
            try:
                caller.sendall(first + rubbish)
                caller.shutdown(socket.SHUT_WR)
                while caller.recv(1 << 16):
                    pass
            except ConnectionError:
                pass
    wait_until(lambda: [(each.state, each.attached) for each in list_live(home)] == [("working", False)])
    reply.hold.set()
    front.ends()
    assert server.requests[0].finished


def test_a_screen_that_stops_reading_holds_nothing_up_and_catches_up(begin, attach, server, home, monkeypatch):
    monkeypatch.setattr(door, "MOST_UNREAD_BYTES", 1000)
    server.script(reply := held("word " * 120_000 + "the end", size=40_000, pace=0.02))
    begin().do(Detach())
    stalled = attach(serve=False)
    reply.hold.set()
    reaches(home, "idle")
    stalled.thread.start()
    wait_until(lambda: stalled.snapshots == 2)
    wait_until(lambda: stalled.view.lead.answer == reply.text)


def test_a_long_data_path_works_and_a_dead_socket_is_cleared(begin, attach, server, home, write):
    deep = Home(home.settings, home.data / ("d" * 120))
    dead = sockets.socket_folder(deep) / "4194304-00000000.sock"
    write(deep.conversations / "crashed/lock", "")
    dead.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as left, sockets.short_address(dead) as address:
        left.bind(address)
    server.script(held())
    begin(home=deep).do(Detach())
    assert [each.id for each in list_live(deep)] == ["talk"]
    (path,) = sockets.socket_paths(deep)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    attach(deep).sees("go")


def test_where_no_socket_can_be_made_the_chat_works_and_detaching_says_why_not(begin, server, home, write):
    write(sockets.socket_folder(home), "a file is in the way")
    server.script(reply := held())
    front = begin()
    with pytest.raises(BandstandError, match="no socket can be made"):
        front.do(Detach())
    reply.hold.set()
    front.sees("held answer")


def test_a_process_of_another_version_is_named_as_such_and_can_be_stopped(begin, server, home, monkeypatch):
    greeting = sockets.line_of
    monkeypatch.setattr(sockets, "line_of", lambda said: greeting(said | {"protocol": 0} if "lock" in said else said))
    server.script(held())
    front = begin()
    (live,) = list_live(home)
    with pytest.raises(BandstandError, match="another version of Bandstand"):
        SocketClient.attach(live, take_over=True)
    stop_live(home, live)
    front.ends()


def test_flags_hold_on_attaching_and_answer_nothing(begin, attach, server, home, project):
    server.script(GATED)
    front = begin()
    front.asked()
    front.do(Detach())
    back = attach()
    back.do(Open(Target(home, project, Options(max_cost=3, approval_policy="high-risk"), "talk")))
    assert (back.view.status.cap, back.view.status.policy, len(back.view.requests)) == (3, "high-risk", 1)


def test_plan_mode_holds_at_once_on_attaching_and_does_not_come_back(begin, attach, server, home, project):
    server.script(writing := held(calls=[GATED]), "I could not.")
    front = begin(approval_policy="high-risk")
    wait_until(lambda: server.requests)
    front.do(Detach())
    back = attach()
    back.do(Open(Target(home, project, Options(plan=True), "talk")))
    writing.hold.set()
    back.sees("I could not.")
    assert not (project / "made").exists()
    back.do(SetPlanMode(on=False))
    back.client.stop()
    front.ends()
    assert not begin(text="").view.lead.facts.planning


def test_a_new_chat_that_only_runs_the_users_command_is_live(begin, attach, home):
    front = begin(text="", id=None)
    front.do(RunCommand("sleep 600"))
    wait_until(lambda: front.view.lead.open_calls)
    front.do(Detach())
    assert [(each.id, each.state) for each in list_live(home)] == [(front.view.status.conversation, "working")]
    stop_live(home, list_live(home)[0])
    front.ends()


@pytest.mark.parametrize(("overdue", "ending"), [("", "was cut short"), ("Its time was up.", "ran out of time")])
def test_the_user_is_called_when_detached_work_is_cut_short(begin, server, notified, overdue, ending):
    server.script(held())
    front = begin()
    wait_until(lambda: server.requests)
    front.do(Detach())
    front.client.shut_down(overdue)
    front.ends()
    assert [each["title"] for each in notified] == [f"Bandstand: the work in shop {ending}"]
    assert overdue in begin(text="").text()


def test_a_workflow_whose_command_outlasts_its_time_is_not_said_to_be_done(begin, server, notified):
    server.script(sh("sleep 600", background=True), "It is building.")
    front = begin(text="", approval_policy="high-risk")
    front.do(BeginWorkflow("build", "run", limit_ms=400))
    # Sent together, so that the screen has left before the time can be up.
    for reply in [front.client.send(Send("go")), front.client.send(Detach())]:
        reply.result(60)
    front.ends()
    assert [each["title"] for each in notified] == ["Bandstand: the work in shop was cut off"]


def test_the_user_is_called_at_a_goals_end_although_a_server_runs_on(begin, server, notified):
    server.script(sh("sleep 600", background=True), last := held("It is up."))
    front = begin(text="", approval_policy="high-risk")
    front.do(SetGoal("start the server", "true"))
    front.do(Detach())
    last.hold.set()
    wait_until(lambda: notified)
    front.client.shut_down()
    front.ends()
    assert [each["title"] for each in notified] == ["Bandstand: the work in shop is done"]


@pytest.mark.parametrize("id", [None, "named"])
def test_a_second_chat_hears_that_the_first_needs_the_user_and_is_offered_a_copy(begin, server, git, project, id):
    server.script(asking := held(calls=[GATED]), "made", call("write_file", path="private", content="x"), "copied")
    first = begin("the first task")
    second = begin(text="", id=id, approval_policy="high-risk")
    assert "the first task" in second.asked("private copy").body
    asking.hold.set()
    wait_until(lambda: list(second.view.status.others_waiting) == ["the first task"])
    first.answer()
    wait_until(lambda: not second.view.status.others_waiting)
    second.answer("private copy")
    wait_until(lambda: second.view.lead.facts.options.get("worktree"))
    first.sees("made")
    wait_until(lambda: first.view.lead.state.ended)
    second.do(Send("go"))
    second.sees("copied")
    wait_until(lambda: unmerged_work(second.view))
    assert not (project / "private").exists()


def test_a_command_that_an_agent_runs_cannot_attach(begin, server, home, project, write):
    script = write(
        project / "try.py",
        "import json, socket, sys\n"
        "caller = socket.socket(socket.AF_UNIX)\n"
        "caller.connect(sys.argv[1])\n"
        "lines = caller.makefile()\n"
        "lines.readline()\n"
        'caller.sendall(b\'{"do": "attach", "conversationId": "talk", "takeOver": true}\\n\')\n'
        "print(lines.readline())\n",
    )
    front = begin(text="", approval_policy="high-risk")
    with sockets.short_address(sockets.socket_paths(home)[0]) as address:
        server.script(sh(shlex.join([sys.executable, "-S", str(script), address])), "done")
        front.do(Send("go"))
        front.sees("done")
    assert '{"refused": "agent"}' in server.requests[-1].last
    assert not front.parted


@needs_sandbox
def test_the_sandbox_hides_the_socket_even_inside_the_project(begin, server, home, project):
    inside = Home(home.settings, project / "data")
    server.script(sh("echo found: $(find . -name '*.sock' | wc -l)"), "done")
    begin(home=inside, approval_policy="workspace").sees("done")
    assert sockets.socket_paths(inside) and "found: 0" in server.requests[-1].last


def test_an_agents_command_still_hears_sighup(begin):
    front = begin(text="")
    front.do(RunCommand(f"{shlex.quote(sys.executable)} -S -c 'import signal as s; print(s.pthread_sigmask(0, []))'"))
    front.sees("set()")


def test_unmerged_work_is_named_on_leaving_and_in_the_list(begin, server, home, git, project, monkeypatch):
    git("commit", "--allow-empty", "-qm", "start")
    server.respond = cast([[isolated("fixer"), WAIT], "over"], fixer=[GATED, "made"])
    front = begin(approval_policy="high-risk")
    front.sees("over")
    left = front.view
    front.do(Open(Target(home, project)))
    assert unmerged_work(left) == [{"agentId": "a1", "name": "fixer", "files": 1}]
    assert "fixer (1 file). To review it, run `bandstand --conversation talk`" in front.text()
    monkeypatch.chdir(project.parent)
    assert f"`cd {project} && bandstand --conversation talk`" in unmerged_warning(left)
    assert [(each.title, each.unmerged) for each in list_conversations(home)] == [("go", 1)]


def test_a_stored_conversation_that_was_cut_short_still_offers_to_continue(begin, server, home):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/cut-short", home.conversations / "talk")
    front = begin(text="")
    front.answer("Continue 2 agents")
    wait_until(lambda: [agent.state for agent in front.view.agents.values()] == ["done", "done"])


def test_the_cost_of_an_absence_counts_a_reply_that_is_still_streaming(begin, attach, server, home):
    server.script(first := held(calls=[call("ls")]), held("Many words. " * 2000, hold_after=20, size=1000))
    front = begin()
    wait_until(lambda: server.requests)
    front.do(Detach())
    first.hold.set()
    wait_until(lambda: list_live(home)[0].cost > 0.04)  # The calls that have ended cost a fraction of that.
    back = attach()
    back.sees("While you were away")
    assert float(re.search(r"about \$([\d.]+) spent", back.text())[1]) > 0.025
