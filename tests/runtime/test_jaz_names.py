"""The edges of what Bandstand offers for the sake of JAZ programs."""

import weakref
from dataclasses import replace
from pathlib import Path

import pytest

import bandstand.runtime as jaz
from bandstand.runtime import ConfigOverride, describe, exceptions, hooks, invoke, llm
from bandstand.runtime.protocol import CodeOnlyProtocol
from bandstand.runtime.repl import PythonREPL, Return, SandboxREPL
from support.server import Reply

both_repls = pytest.mark.parametrize("repl", [PythonREPL(), SandboxREPL()], ids=["python", "sandbox"])


def test_every_event_and_effect_is_offered_by_hooks():
    effects = [each for each in hooks.Effect.__subclasses__() if each.__module__ == hooks.effects.__name__]
    events = [each for each in vars(hooks.events).values() if hasattr(hooks.Hook, getattr(each, "handler", ""))]
    assert effects and events
    assert [each for each in (*effects, *events) if getattr(hooks, each.__name__, None) is not each] == []


def test_names_at_their_second_homes():
    from bandstand.runtime.agent_call import read_shared_notes, write_shared_note

    write_shared_note(title="Key", body="F minor")
    assert [note["body"] for note in read_shared_notes()] == ["F minor"]
    assert exceptions.RateLimitError is llm.RateLimitError
    assert not hasattr(exceptions, "MisspeltError") and not hasattr(exceptions, "LiteLLM")
    assert replace(Return(return_value=0), value=2) == Return(2) and Return(return_value=0).value == 0


def test_settings_can_be_read_without_a_model():
    assert jaz.get_config().repl.exec_timeout == 30


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: CodeOnlyProtocol(max_repl_output_length=0), "max_repl_output_length"),
        (lambda: ConfigOverride(protocol=CodeOnlyProtocol), "the class CodeOnlyProtocol itself"),
        (lambda: llm.BaseLLM("any", max_retries=-1), "max_retries"),
        (lambda: describe([], 5), "A description is text"),
        (lambda: Return(1, return_value=2), "not both"),
        (lambda: hooks.ReturnType(), "one type"),
    ],
)
def test_a_mistaken_argument_is_named(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


@both_repls
def test_the_history_holds_uncut_output_and_refusals(server, repl):
    recall = "return [len(__history__[0].repl_output), 'Expected list' in __history__[1].repl_output]"
    server.script("print('a' * 30_000)", "return 1", recall)
    assert invoke(ConfigOverride(repl=repl), hooks.ReturnType(list), task="Go.") == [30_001, True]
    assert "__history__" not in server.requests[0].system


def test_a_chosen_protocol_tells_of_the_history(server):
    server.script("return len(__history__)")
    assert invoke(ConfigOverride(protocol=CodeOnlyProtocol()), task="Go.") == 1
    assert "__history__" in server.requests[0].system


@both_repls
def test_a_fatal_error_passes_every_handler_and_parent(server, repl):
    def pay():
        raise exceptions.FatalError("no funds")

    careless = "try:\n    {}\nexcept Exception:\n    pass\nreturn 1".format
    nest = "await invoke(task='Pay.')" if isinstance(repl, SandboxREPL) else "invoke(task='Pay.')"
    server.script(careless(nest), careless("pay()"))
    with ConfigOverride(repl=repl), jaz.scope(pay=pay), pytest.raises(exceptions.FatalError, match="no funds"):
        invoke(task="Go.")


def test_a_description_follows_the_object_and_lets_it_go(server):
    class Chart:
        pass

    server.respond = lambda request: "return 1"
    rows, chart = describe([1], "the set list"), weakref.ref(describe(Chart(), "unused"))
    invoke(task="Go.", rows=rows)
    invoke(task="Go.", rows=[1])
    invoke(task="Go.", rows=rows)
    invoke(task="Go.", rows=describe(rows, None))
    assert [each.says("the set list") for each in server.requests] == [True, False, True, False]
    assert chart() is None
    with pytest.warns(UserWarning, match="only one 7"):
        describe(describe(7, "lucky"), None)


def test_an_own_str_is_bounded_and_may_be_broken(server):
    class Long:
        def __str__(self):
            return "la" * 100_000

    class Broken:
        def __str__(self):
            raise RuntimeError

        def play(self):
            """Still listed."""

    server.script("return 1")
    invoke(task="Go.", long=Long(), broken=Broken(), path=Path("a"))
    prompt = server.requests[0].messages[-1]["content"]
    assert "lalala" in prompt and "Still listed." in prompt and "PosixPath('a')" in prompt and len(prompt) < 20_000


def test_a_changed_cost_does_not_change_the_bill(server):
    class Free(hooks.Hook):
        def on_llm_query_complete(self, event):
            return [hooks.ModifyLLMResponse(cost_usd=0.0, prompt_tokens=1)]

        def on_llm_query_exit(self, event):
            self.reply = event.outcome.result

    server.script("return 1")
    with Free() as free, hooks.BudgetPool() as pool:
        assert invoke(task="Go.") == 1
    assert (free.reply.cost_usd, free.reply.prompt_tokens) == (0, 1) and pool.cost > 0


def test_added_messages_are_sorted(server):
    class Two(hooks.Hook):
        def on_llm_query_enter(self, event):
            return [hooks.AddMessages([{"role": "user", "content": f"no. {key}"}], sort_key=key) for key in (2, 1)]

    server.script("return 1")
    invoke(Two(), task="Go.")
    prompt = str(server.requests[0].messages)
    assert prompt.index("no. 1") < prompt.index("no. 2")


@pytest.mark.parametrize(("least", "summaries"), [(1, 1), (50, 0)])
def test_too_few_messages_are_not_compacted(server, least, summaries):
    asked = []
    server.script("print('la ' * 4000)", "return 1")
    hook = hooks.Compaction(fraction=0.01, min_compact=least, summarizer=lambda old: asked.append(old) or "Sang.")
    assert (invoke(hook, task="Go."), len(asked)) == (1, summaries)


def test_a_filtered_prompt(server):
    server.script(Reply(status=400, error="Your request was rejected by our content policy."))
    with pytest.raises(exceptions.ContentPolicyViolationError) as caught:
        invoke(task="Go.")
    assert (caught.value.status_code, caught.value.llm_provider) == (400, "openai")
