"""A fault in a tool, a hook or a listener is logged and shown in one line, and the conversation goes on."""

import pytest

from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.tools import files, search
from support.server import WAIT, call, cast, spawn


def fail(*_):
    raise RuntimeError("first line\nsecond line")


ONE_LINE = "RuntimeError: first line second line"


@pytest.mark.parametrize(("module", "name"), [(files, "real_paths"), (search, "choose")], ids=["prepare", "act"])
async def test_in_a_tool(use, monkeypatch, caplog, module, name):
    monkeypatch.setattr(module, name, fail)
    assert await use(call("find", pattern="*")) == ONE_LINE
    assert "Traceback" in caplog.text


STAGES = [
    f"on_{span}_{stage}"
    for span in ("invoke", "llm_query", "tool_call")
    for stage in ("enter", "send", "complete", "exit")
]


@pytest.mark.parametrize("stage", [*STAGES, "on_llm_query_chunk"])
async def test_in_a_hook(start, server, caplog, stage):
    broken = [True]
    hook = type("Broken", (Hook,), {stage: lambda self, event: fail() if broken else None})()
    server.respond = lambda request: "fine" if request.step else call("ls")
    chat = await start(hooks=[hook], max_cost=5)
    result = await chat.ask("one")
    assert (result.state, result.error) == ("failed", ONE_LINE)
    assert ("Traceback" in caplog.text, chat.engine.budget._reserved) == (True, {})
    broken.clear()
    assert (await chat.ask("two")).answer == "fine"


async def test_in_a_childs_hook(start, server):
    class Broken(Hook):
        def on_tool_call_enter(self, event):
            return fail() if event.name == "ls" else None

    server.respond = cast([spawn("a"), WAIT, "end"], a=[call("ls")])
    chat = await start(hooks=[Broken()])
    assert (await chat.ask("go")).ok
    assert (chat.state("a"), ONE_LINE in server.requests[-1].last) == ("failed", True)


async def test_in_a_listener(start, caplog):
    chat = await start()
    chat.subscribe(fail)
    result = await chat.ask("go")
    assert (result.answer, result.total.calls, "Traceback" in caplog.text) == ("ok", 1, True)
