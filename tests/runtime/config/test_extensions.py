"""A user's own backend and hooks, named in `config.json`."""

import json
import subprocess
import threading

import pytest

from bandstand.runtime import ConfigOverride, invoke
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.llm import AuthenticationError, BaseLLM, LLMResponse, RateLimitError
from bandstand.runtime.llm.base import BACKENDS
from support.server import WAIT, call, cast, spawn
from support.terminal import BANDSTAND

BACKEND = """
from bandstand.runtime.llm import BaseLLM, register_llm, CompletionResponse, Usage, Choice, Message

@register_llm("mybackend")
class MyLLM(BaseLLM):
    def __init__(self, base_url=None, **retry):
        super().__init__(**retry)
        self.base_url = base_url

    def complete(self, model, messages, **kwargs):
        text = f"return {[self.base_url, model, sorted(kwargs.keys() - {'tools'})]}"
        response = CompletionResponse([Choice(message=Message("assistant", text))], Usage(1, 1, 2), model)
        return self.finalize(response, model)
"""
GUARD = """
from bandstand.runtime.hooks import Hook
from bandstand.runtime.hooks.effects import SupplyToolResult

class Guard(Hook):
    def __init__(self, tool):
        self.tool = tool

    def on_tool_call_send(self, event):
        return [SupplyToolResult(f"guarded at depth {event.depth}")] if event.name == self.tool else []
"""
ANSWER = ["the-base", "my-model", ["temperature"]]


@pytest.fixture
def backend(home, write, configure, server):
    write(home.settings / "mine.py", BACKEND)
    model = {"inputCostPerMillion": 1, "outputCostPerMillion": 2, "options": {"base_url": "the-base", "temperature": 0}}
    configure(plugins=["mine"], backend="mybackend", model="my-model", apiBase=None, models={"my-model": model})
    yield
    BACKENDS.pop("mybackend", None)


@pytest.fixture
def guard(home, write, configure):
    write(home.settings / "guards.py", GUARD)
    configure(hooks=[{"path": "guards:Guard", "args": {"tool": "ls"}}])


def test_a_backends_errors_decide_its_retries_and_it_runs_on_the_calling_thread():
    class Failing(BaseLLM):
        def complete(self, model, messages, **kwargs):
            if failures:
                raise failures.pop()
            return LLMResponse(f"return {threading.get_ident()}")

    with ConfigOverride(llm=Failing(model="mine", retry_max_attempts=3, retry_wait_min=0)):
        failures = [RateLimitError("slow down"), ConnectionError()]
        assert invoke("go") == threading.get_ident()
        for error, left in ((AuthenticationError, 4), (RateLimitError, 2)):
            failures = [error("no")] * 5
            with pytest.raises(error):
                invoke("go")
            assert len(failures) == left


async def test_a_plugins_backend_serves_the_chat_and_invoke_with_its_settings_split(backend, start):
    chat = await start()
    assert (await chat.ask("go")).answer == f"return {ANSWER}"
    assert chat.view.total.cost == pytest.approx(3e-6)
    assert invoke("go") == ANSWER


async def test_a_users_hook_covers_the_lead_its_children_and_its_code(guard, start, server):
    in_code = call("run_code", code="await ls()")
    server.respond = cast([[call("ls"), in_code, spawn("kid")], WAIT, "done"], kid=[call("ls"), lambda r: r.last])
    await (await start()).ask("go")
    results = server.requests[-1].results
    assert results[:2] == ["guarded at depth 1"] * 2 and "guarded at depth 2" in results[-1]


def test_run_uses_the_plugin_and_the_hooks(backend, configure, project):
    configure(hooks=[{"path": "bandstand.runtime.hooks:FileLogger", "args": {"file_path": "agent.log"}}])
    done = subprocess.run([BANDSTAND, "run", "--json"], input=b"hello", capture_output=True, check=True)
    assert json.loads(done.stdout)["answer"] == f"return {ANSWER}"
    assert "hello" in (project / "agent.log").read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"plugins": ["in_project"]}, 'Cannot import "in_project"'),
        ({"hooks": ["guards:Missing"]}, "is not a Hook class"),
        ({"hooks": ["guards.Guard"]}, "refused its args"),
    ],
)
async def test_an_extension_that_cannot_load_stops_the_start(guard, start, configure, project, write, settings, words):
    write(project / "in_project.py", "")
    configure(**settings)
    with pytest.raises(ConfigError, match=words):
        await start()
