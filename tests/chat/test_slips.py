"""Slips of the hand, and habits from other tools, must cost nothing."""

import json

import pytest

from support.driving import until
from support.server import call, cast, held, spawn

TOUCH = call("execute_command", command="touch m")


@pytest.mark.parametrize(
    "sentence", ["wait please", "apply it to one only", "hmm, why do you need that", "can you say"]
)
async def test_a_sentence_typed_on_a_focused_card_approves_nothing(chat, server, project, sentence):
    server.script(TOUCH)
    async with chat() as user:
        await user.send("go")
        request = await user.card()
        await user.press("tab", *sentence)
        assert user.draft.endswith(sentence[3:]) and user.chat.card.request is request
    assert not (project / "m").exists()


async def test_a_sentence_typed_in_the_list_stops_nobody(chat, server):
    server.respond = cast([spawn("a"), "under way"], a=[held()])
    async with chat() as user:
        await user.send("go")
        await user.reaches("a", "running")
        await user.press("down", *"fix the tests")
        await user.caught_up()
        assert (user.draft, not user.child("a").state.ended) == ("fix the tests", True)


async def test_esc_on_an_idle_lead_does_not_cancel_its_report(chat, server):
    server.respond = cast([spawn("a"), "under way", "the report"], a=[answer := held()])
    async with chat() as user:
        await user.send("go")
        await user.sees("under way")
        await until(lambda: user.view.lead.state.ended)
        await user.press("escape")
        await user.caught_up()
        answer.hold.set()
        await user.sees("the report")


async def test_after_an_interrupt_the_chat_says_that_results_wait(chat, server):
    server.respond = cast([spawn("a"), held()], a=[answer := held()])
    async with chat() as user:
        await user.send("go")
        await until(lambda: len(server.requests) == 3)
        await user.press("escape")
        await user.sees("Interrupted")
        answer.hold.set()
        await user.sees("will read 1 subagent result with your next message")


async def test_the_composer_answers_a_question_unless_the_draft_is_older(chat, server):
    question = call("ask_user_question", question="Which **database**?", choices=["Postgres", "SQLite"])
    server.script(first := held("", calls=[question]), "noted")
    async with chat() as user:
        await user.send("go")
        await user.type("and also")
        first.hold.set()
        await user.sees("Which database?")
        await user.send(" this")
        await user.sees("queued  and also this", "Write your answer, or a number")
        await user.send("2")
        await user.sees("noted")
    assert (server.requests[1].results, server.requests[1].last) == (["The user answered: SQLite"], "and also this")


async def test_a_mistyped_model_is_not_saved_unasked(chat, home):
    async with chat() as user:
        await user.send("/model openai/scripte")
        await user.dialog("Use openai/scripte?")
        await user.sees('Did you mean "openai/scripted"?')
        await user.press("n")
        await user.back_in_chat()
    assert json.loads(home.config_file.read_text())["model"] == "openai/scripted"


async def test_mentions_say_what_was_attached_and_what_nearly_was(chat, project):
    for name in ("Makefile", "notes.md"):
        (project / name).write_text("text")
    async with chat() as user:
        await user.paste("see @Makefil, @notes.md and the @dataclass there")
        await user.press("enter")
        await user.sees(
            "attached notes.md", '@Makefil was not attached: there is no such file. Did you mean "Makefile"?'
        )
        assert "@dataclass was not" not in user.text()


async def test_nothing_to_compact_is_no_failure(chat, server):
    async with chat() as user:
        await user.send("hello")
        await user.idle()
        await user.send("/compact")
        await user.sees("nothing old enough")
        await user.idle()
        await user.send("/retry")
        await user.sees("There is nothing to retry")


async def test_another_key_disarms_quitting(chat):
    async with chat() as user:
        await user.press("ctrl+c", "left", "ctrl+c")
        assert user.app.return_code is None
        await user.press("ctrl+c")
        await until(lambda: user.app.return_code == 0)


async def test_undo_says_that_commits_stay_and_tab_goes_from_file_to_file(chat, server, git):
    writes = [call("write_file", path=name, content=f"in {name}\n" * 60) for name in ("one", "two")]
    server.script([*writes, call("execute_command", command="git add . && git commit -qm both && echo saved")], "done")
    async with chat(approval_policy="high-risk") as user:
        await user.send("go")
        await user.sees("· saved", "done")
        await user.idle()
        await user.send("/undo")
        await user.dialog("Go back")
        await user.press("enter")
        await user.sees("Commits are kept", "in one")
        await user.press("tab")
        await user.sees("in two")
        assert "in one" not in user.text()


async def test_an_answer_that_starts_with_n_does_not_skip_a_focused_question(chat, server):
    server.script(call("ask_user_question", question="When?"), "noted")
    async with chat() as user:
        await user.send("go")
        await user.card()
        await user.press("tab")
        await user.send("not yet")
        await user.sees("noted")
    assert server.requests[1].last == "The user answered: not yet"


async def test_the_context_meter_follows_an_undo(chat, server):
    server.script("long " * 4000)
    async with chat() as user:
        await user.send("go")
        await user.idle()
        full = user.view.lead.context.tokens
        await user.send("/undo")
        await user.dialog("Go back")
        await user.press("enter")
        await user.dialog("Undo:")
        await user.press("enter")
        await until(lambda: user.view.lead.context.tokens < full - 4000)
