"""Runs every Python example in the docs against the scripted model. A page's examples share their variables."""

import re
import socket
import sys

import pytest

from bandstand import runtime
from bandstand.runtime import hooks
from bandstand.runtime.hooks import events
from bandstand.runtime.llm.base import BACKENDS
from support.server import call
from support.tables import PAGES, ROOT

# The examples on this page are what a model would write.
SANDBOXED = "run-code.md"
# What the model writes for an example that holds these words. For any other it returns a value of the type asked for.
CODE = {
    "cost in all": "return sum(order['price'] for order in orders)",
    "out of stock": "return [item for item, in shop.execute('select * from wanted') if not in_stock(item)]",
    "reword each": "return [invoke(task='Reword it.', line=line) for line in lines]",
    "Reword it": "return line.replace('coda', glossary['coda'])",
    "a blues": "return Tune(title='Blues in F', bars=12)",
}
SAMPLES = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def examples(page):
    """Each is padded, so that a failure shows its line in the page."""
    text = page.read_text()
    found = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, each.start(1)) + each[1] for each in found]


def answer(request):
    if "Python REPL" in request.system:
        assert not request.step, request.last
        wanted = re.search(r"Return a value of type `(\w+)", request.task)
        plain = f"return {wanted[1]}()" if wanted else "return 'ok'"
        return next((code for words, code in CODE.items() if words in request.task), plain)
    if len(request.tools) == 1 and not request.step:
        tool = request.body["tools"][0]
        schema = tool.get("input_schema") or tool["function"]["parameters"]
        kinds = {name: schema["properties"][name].get("type") for name in schema.get("required", [])}
        return call(request.tools[0], **{name: SAMPLES.get(kind, "text") for name, kind in kinds.items()})
    return "ok"


@pytest.fixture
def world(server, monkeypatch, home, write):
    """Every provider is the scripted server, and no other address can be reached."""
    for name, value in {"OPENAI_BASE_URL": server.url, "ANTHROPIC_API_BASE": server.root}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(f"{name.partition('_')[0]}_API_KEY", "dummy")
    time_server = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    write(home.settings / "mcp.json", {"mcpServers": {"time": time_server}})
    connect, backends = socket.socket.connect, dict(BACKENDS)

    def only_ours(self, address):
        assert address[:2] == ("127.0.0.1", server.port), f"an example tried to reach {address}"
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", only_ours)
    server.respond = answer
    yield
    runtime.configure(llm=None, repl=None)
    BACKENDS.clear()
    BACKENDS.update(backends)


@pytest.mark.xdist_group("litellm")
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p.name != SANDBOXED], ids=lambda page: page.name)
def test_a_pages_examples_run(page, world):
    variables = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page, "exec"), variables)


async def test_the_sandboxed_examples_run(start, server, project, write):
    def respond(request):
        if request.is_child:
            return "return [source.strip()]"
        return "done" if request.step else [call("run_code", code=each) for each in examples(ROOT / "docs" / SANDBOXED)]

    for name in "ab":
        write(project / f"{name}.py", f"# TODO {name}\n")
    server.respond = respond
    await (await start()).ask("go")
    assert server.requests[-1].results == ["2 TODOs in 2 files", "['# TODO a', '# TODO b']"]


def test_every_hook_event_and_effect_is_listed():
    text = (ROOT / "docs/hooks.md").read_text()
    assert [name for name in hooks.__all__ if name != "Hook" and f"`{name}" not in text] == []
    for event in vars(events).values():
        if isinstance(event, type) and issubclass(event, events.Event) and hasattr(hooks.Hook, event.handler):
            row = re.search(rf"^\| `{event.__name__}` .*", text, re.MULTILINE)[0]
            assert set(re.findall(r"`(\w+)\(", row)) == {each.__name__ for each in event.accepts} - {"Abort"}
