"""Programs written for JAZ run once their imports name `bandstand.runtime`: those of its manual, and those compared."""

import os
import re
import tomllib
from pathlib import Path

import pytest
from aiohttp import web

import bandstand.runtime as jaz
from bandstand.runtime import invoke, scope
from bandstand.runtime.hooks import BudgetPool, FileLogger, Hook, IterationLimit, RecursionLimit, ReturnType
from bandstand.runtime.hooks.effects import AddMessages, Effect
from bandstand.runtime.hooks.events import LLMQueryEnter
from bandstand.runtime.llm import BaseLLM, Choice, CompletionResponse, LiteLLM, Message, Usage, register_llm
from bandstand.runtime.llm.base import BACKENDS
from bandstand.runtime.repl.python_repl import PythonREPL
from support.server import Reply

# These load litellm, so they share a worker with the other tests that do.
needs_litellm = pytest.mark.xdist_group("litellm")

TESTS = Path(__file__).parents[1]
COMPARED = tomllib.loads((TESTS / "fixtures" / "jaz_programs.toml").read_text())


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[needs_litellm] * ("LiteLLM" in case["program"])) for name, case in COMPARED.items()],
)
def test_a_compared_program(name, server, monkeypatch, capsys):
    case = COMPARED[name]
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    jaz.configure(llm=jaz.llm.DirectLLM(model="openai/gpt-5-mini", api_base=server.url))
    server.script(*(Reply(status=each) if isinstance(each, int) else each for each in case["replies"]))
    program = re.sub(r"(?m)^from jaz\b", "from bandstand.runtime", case["program"])
    program = re.sub(r"(?m)^import jaz$", "import bandstand.runtime as jaz", program)

    def shown(text):
        return [any(text in message["content"] for message in request.messages) for request in server.requests]

    try:
        exec(program, {"__name__": "__main__", "shown": shown})
    finally:
        jaz.configure(protocol=None)
    assert capsys.readouterr().out == case.get("ours", case["prints"])


def test_the_manual_gives_the_measured_count():
    same = sum("ours" not in case for case in COMPARED.values())
    manual = " ".join((TESTS.parent / "docs" / "python.md").read_text().split())
    assert f"Of {len(COMPARED)} small programs, {same} print the same" in manual


def my_tool(x: int) -> int:
    """Double a number."""
    return x * 2


class ConciseHook(Hook):
    """Instruct the agent to be concise after iteration 3."""

    def on_llm_query_enter(self, event: LLMQueryEnter) -> list[Effect]:
        if event.iteration >= 3:
            return [AddMessages([{"role": "user", "content": "Be concise."}])]
        return []


def test_quick_start(server):
    server.script("n = 1\nfor k in range(1, 11):\n    n *= k\nreturn n", "return [n * 2 for n in numbers]")
    result = invoke(
        ReturnType(int),
        task="Calculate the factorial of 10",
    )
    assert result == 3_628_800
    result = invoke(ReturnType(list), task="Double each number in the list", numbers=[1, 2, 3, 4, 5])
    assert result == [2, 4, 6, 8, 10]


def test_a_prompt_that_names_its_input(server):
    data = [1, 2]
    server.script("return sum(data)")
    assert invoke(task="Analyze the `data`", data=data) == 3


def test_recursive_composition(server):
    data = ["a", "b"]
    server.script("return [jaz.invoke(task='Shout', item=item) for item in items]", *["return item.upper()"] * 2)
    with RecursionLimit(max_depth=3):
        result = invoke(
            ReturnType(list),
            task="""
            For each item, use jaz.invoke to process it.
            Combine and return the results.
            """,
            items=data,
        )
    assert result == ["A", "B"]


def test_a_function_as_a_tool(server):
    server.script("return my_tool(5)")
    result = invoke(ReturnType(int), task="Use my_tool on 5", my_tool=my_tool)
    assert result == 10 and server.requests[0].says("`my_tool(x: int) -> int`: Double a number.")


def test_tools_beside_data(server):
    def web_search(query: str) -> list[str]:
        """Search the web and return result snippets."""

    server.script("return {name: web_search(name) for name in names}")
    result = invoke(
        ReturnType(dict),
        task="Look up each name and summarize what you find",
        names=["ada", "grace"],
        web_search=web_search,
    )
    assert result == {"ada": None, "grace": None}


def test_an_object_as_a_catalog(server):
    class Utils:
        """Utility helpers."""

        def my_tool(self, x: int) -> int:
            """Double a number."""
            return x * 2

    server.script("return utils.my_tool(5)")
    result = invoke(ReturnType(int), task="Use utils.my_tool on 5", utils=Utils())
    assert result == 10 and server.requests[0].says("`utils.my_tool(x: int) -> int`: Double a number.")


def test_scope(server):
    server.script("return invoke(task='Do it')", "return my_tool(5)")
    with scope(my_tool=my_tool):
        assert invoke(ReturnType(int), task="Use my_tool on 5") == 10


def test_a_logger_and_a_budget(server, project):
    server.script("return 'scraper'")
    with FileLogger("agent.log"), BudgetPool(cost_budget=1.0):
        result = invoke(ReturnType(str), task="Build a web scraper")
    assert result == "scraper" and "Build a web scraper" in (project / "agent.log").read_text()


def test_budget_control(server):
    server.script("return 'one'", "return 'two'")
    with BudgetPool(cost_budget=0.50, calls_budget=100):
        result = invoke(ReturnType(str), task="Complex task")
    assert result == "one"
    with IterationLimit(max_iterations=20), RecursionLimit(max_depth=2):
        result = invoke(ReturnType(str), task="Complex task")
    assert result == "two"


@needs_litellm
def test_configuration(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.script("return 'poem'", "return 1")
    with jaz.ConfigOverride(llm=LiteLLM(model="openai/gpt-5-mini", temperature=0.7, max_tokens=2000)):
        result = invoke(ReturnType(str), task="Creative task")
    jaz.configure(llm=LiteLLM(model="openai/gpt-5-mini"), repl=PythonREPL(exec_timeout=60))
    assert (result, invoke(task="Again")) == ("poem", 1)
    first, second = server.requests
    assert (first.body["model"], first.max_tokens, second.max_tokens) == ("gpt-5-mini", 2000, None)
    assert "60 s" in second.system


@needs_litellm
def test_a_local_server(server):
    server.script("return 1")
    jaz.configure(
        llm=LiteLLM(model="openai/llama3", api_base=server.url, api_key="dummy"),
    )
    assert (invoke(task="Count"), server.requests[0].body["model"]) == (1, "llama3")


def test_a_custom_backend(request):
    request.addfinalizer(lambda: BACKENDS.pop("mybackend"))

    @register_llm("mybackend")
    class MyLLM(BaseLLM):
        def __init__(self, base_url: str | None = None, **retry):
            super().__init__(**retry)
            self.base_url = base_url or os.environ["MYBACKEND_API_BASE"]

        def complete(self, model, messages, **kwargs):
            response = CompletionResponse(
                choices=[Choice(message=Message("assistant", f"return {model!r}"))],
                usage=Usage(prompt_tokens=1, completion_tokens=1, total_tokens=2),
                model=model,
            )
            return self.finalize(response, model)

    jaz.configure(llm=MyLLM(model="my-model", base_url="http://localhost:8000"))
    assert invoke(task="Name yourself") == "my-model"
    assert MyLLM("nowhere").complete("my-model", []).cost is None
    assert MyLLM("nowhere").complete("gpt-5-mini", []).cost > 0
    with pytest.raises(ValueError, match="taken"):
        register_llm("litellm")(MyLLM)


def test_a_custom_hook_alone_and_stacked(server, project):
    server.script(*["x = 1"] * 4, "return 'solved'", "return 'again'")
    with ConciseHook():
        result = invoke(task="Solve this step by step")
    assert result == "solved"
    assert [str(each.messages).count("Be concise.") for each in server.requests] == [0, 0, 0, 1, 1]
    with ConciseHook(), FileLogger("agent.log"):
        result = invoke(task="Once more")
    assert result == "again" and (project / "agent.log").read_text()


def test_langfuse(server, monkeypatch):
    pytest.importorskip("opentelemetry.sdk")
    from bandstand.runtime.hooks import LangfuseTracing

    async def receive(http):
        received.append(await http.read())
        return web.Response()

    received, server.routes["/api/public/otel/v1/traces"] = [], receive
    for name, value in {"PUBLIC_KEY": "pk-lf-1", "SECRET_KEY": "sk-lf-1", "HOST": server.root}.items():
        monkeypatch.setenv(f"LANGFUSE_{name}", value)
    server.script("return 2 + 2")
    with LangfuseTracing():
        result = invoke(ReturnType(int), task="Calculate 2+2")
    assert result == 4 and b"invoke_agent" in b"".join(received)
