"""The loggers, the rollout recorder and OpenTelemetry tracing."""

import base64
import json
import sys
from dataclasses import dataclass

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bandstand.runtime import invoke
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.tracing.loggers import FileLogger, PrintLogger
from bandstand.runtime.tracing.opentelemetry import JaegerTracing, LangfuseTracing
from bandstand.runtime.tracing.rollout import RolloutRecorder
from support.driving import Driven
from support.server import WAIT, Reply, call, cast, spawn
from support.wires import sse

KEY = "sk-a-key-that-no-log-may-hold"


async def ask(prompt, *hooks):
    async with Driven(hooks=hooks) as chat:
        return await chat.ask(prompt)


async def test_the_log_tells_the_story_a_line_an_event(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script(Reply(status=500), call("read_file", path="gone"), f"two\nlines \x1b[2J {KEY} " + "x" * 900)
    path = tmp_path / "logs" / "agent.log"
    await ask("go", FileLogger(path, max_field_length=60), PrintLogger(level="warning"))
    lines = path.read_text().splitlines()
    story = "InvokeEnter LLMQueryRetry LLMQueryExit ToolCallEnter ToolCallExit LLMQueryExit InvokeExit"
    assert [line.partition("] ")[2].split()[0] for line in lines] == story.split()
    assert "error=" in lines[4]
    assert all(part in lines[5] for part in ("cost=$", "two\\nlines", "[key hidden]", "x…"))
    assert not any(part in path.read_text() for part in (KEY[:12], "\x1b", "x" * 61))
    assert capsys.readouterr().out.splitlines() == [lines[1]]


async def test_debug_shows_every_stage_and_a_file_is_appended_to(server, tmp_path):
    logger = FileLogger(tmp_path / "log", level="DEBUG")
    await ask("first", logger)
    await ask("second", logger)
    sends = [line for line in logger.file_path.read_text().splitlines() if "LLMQuerySend" in line]
    assert [line.rpartition("last=")[2] for line in sends] == ["first", "second"]


async def test_a_logger_that_fails_does_not_end_the_run(server, tmp_path, monkeypatch, caplog):
    with (tmp_path / "out").open("w") as closed:
        monkeypatch.setattr(sys, "stdout", closed)
    assert (await ask("go", logger := PrintLogger())).ok
    assert isinstance(logger.error, ValueError)
    assert caplog.text.count("PrintLogger failed") == 1


def test_bad_settings_are_refused_with_the_remedy(tmp_path):
    with pytest.raises(ValueError, match="WARNING"):
        PrintLogger(level="loud")
    with pytest.raises(ConfigError, match="Name another file"), FileLogger(tmp_path):
        pass
    with pytest.raises(ConfigError, match="LANGFUSE_PUBLIC_KEY"):
        LangfuseTracing()
    with pytest.raises(ConfigError, match="not an address"):
        JaegerTracing("nonsense")


def with_tokens(prompt, written, delta):
    """A stream as vLLM writes it."""
    first = {"prompt_token_ids": prompt, "choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}
    choices = [
        {
            "index": 0,
            "delta": delta if at == 0 else {"content": " "},
            "token_ids": [token],
            "logprobs": {"content": [{"token": "t", "logprob": -token / 10, "bytes": [], "top_logprobs": []}]},
        }
        for at, token in enumerate(written)
    ]
    choices[-1]["finish_reason"] = "stop"
    return Reply(raw=sse(first, *({"choices": [choice]} for choice in choices)) + b"data: [DONE]\n\n")


LS = {"tool_calls": [{"index": 0, "id": "c", "type": "function", "function": {"name": "ls", "arguments": "{}"}}]}


@pytest.mark.xdist_group("litellm")
@pytest.mark.parametrize("backend", ["direct", "litellm"])
async def test_a_rollout_holds_the_servers_tokens_with_a_loss_mask(server, configure, backend):
    configure(backend=backend)
    server.script(with_tokens([1, 2], [3, 4], LS), with_tokens([1, 2, 3, 4, 5], [6], {"content": "done"}))
    result = await ask("go", recorder := RolloutRecorder())
    assert (result.error, result.answer) == ("", "done")
    (rollout,) = recorder.rollouts
    assert (rollout.flat.token_ids, rollout.flat.loss_mask) == ([1, 2, 3, 4, 5, 6], [0, 0, 1, 1, 0, 1])
    assert rollout.flat.logprobs == [0, 0, -0.3, -0.4, 0, -0.6]
    assert server.requests[0].body["return_token_ids"] is server.requests[0].body["logprobs"] is True


async def test_a_rollout_whose_context_changed_stays_in_turns(server):
    server.script(with_tokens([1, 2], [3], LS), with_tokens([1, 9], [6], {"content": "done"}))
    await ask("go", recorder := RolloutRecorder())
    (rollout,) = recorder.rollouts
    assert (rollout.flat, [turn.prompt_token_ids for turn in rollout.turns]) == (None, [[1, 2], [1, 9]])


async def test_a_server_without_token_ids_is_an_error_and_is_still_paid(server):
    result = await ask("go", RolloutRecorder())
    assert "reported no token ids" in result.error
    assert result.total.cost > 0


@dataclass
class Span:
    name: str
    id: bytes
    parent: bytes
    trace: bytes
    facts: dict
    events: list
    failed: bool


class Collector:
    """An OTLP/HTTP receiver, as a route of the scripted server."""

    def __init__(self, server, path="/v1/traces"):
        self.spans, self.raw, self.headers, self.services = [], b"", {}, set()
        server.routes[path] = self._receive

    async def _receive(self, http):
        body = await http.read()
        self.raw, self.headers = self.raw + body, dict(http.headers)
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.services.add(_plain(resource.resource.attributes)["service.name"])
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                place = span.span_id, span.parent_span_id, span.trace_id
                events = [event.name for event in span.events]
                self.spans.append(Span(span.name, *place, _plain(span.attributes), events, span.status.code == 2))
        return web.Response()

    def tree(self, parent=b""):
        return sorted((span.name, self.tree(span.id)) for span in self.spans if span.parent == parent)

    def named(self, name):
        return [span for span in self.spans if span.name == name]


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


CHAT = ("chat scripted", [])


async def test_spans_nest_as_the_runs_do(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    collector = Collector(server)
    server.respond = cast([spawn("a"), WAIT, "4"], a=[call("read_file", path="gone"), f"found {KEY}"])
    result = await ask("go", JaegerTracing(server.root, "shop"))
    child = ("invoke_agent a", [CHAT, CHAT, ("execute_tool read_file", [])])
    tools = [("execute_tool spawn_subagent", []), ("execute_tool wait_subagents", [])]
    assert collector.tree() == [("invoke_agent default", [CHAT, CHAT, CHAT, *tools, child])]
    assert (len({span.trace for span in collector.spans}), collector.services) == (1, {"shop"})
    assert [span.name for span in collector.spans if span.failed] == ["execute_tool read_file"]
    chats = [span.facts for span in collector.named("chat scripted")]
    assert sum(facts["gen_ai.usage.input_tokens"] for facts in chats) == result.total.prompt_tokens
    assert sum(facts["gen_ai.usage.cost"] for facts in chats) == pytest.approx(result.total.cost)
    assert (chats[-1]["gen_ai.operation.name"], chats[-1]["gen_ai.provider.name"]) == ("chat", "openai")
    assert json.loads(chats[-1]["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "4"}]
    assert KEY.encode() not in collector.raw


def test_a_nested_invoke_lies_inside_the_code_that_started_it_and_its_log_stays_out_of_the_prompt(server, capsys):
    collector = Collector(server)
    server.script("print(invoke(task='inner'))", "return 1 + 1", "1 / 0", "return 'done'")
    with JaegerTracing(server.root), PrintLogger():
        assert invoke(task="outer") == "done"
    code = ("execute_tool python", [])
    nesting = ("execute_tool python", [("invoke_agent agent", [CHAT, code])])
    assert collector.tree() == [("invoke_agent agent", [CHAT, CHAT, CHAT, code, code, nesting])]
    assert [span.facts["error.type"] for span in collector.spans if span.failed] == ["ZeroDivisionError"]
    assert "code=return 1 + 1" in capsys.readouterr().out
    assert not server.requests[-1].says("InvokeEnter")


def test_each_nested_invoke_has_a_rollout_of_its_own(server):
    server.script(
        with_tokens([1], [2], {"content": "return invoke(task='x')"}), with_tokens([3], [4], {"content": "return 7"})
    )
    with RolloutRecorder() as recorder:
        assert invoke(task="outer") == 7
    outer, inner = recorder.rollouts
    assert (outer.flat.token_ids, inner.flat.token_ids, inner.parent_invoke_id) == ([1, 2], [3, 4], outer.invoke_id)
    assert inner.outcome.result == 7


async def test_langfuse_takes_its_settings_from_the_environment_and_content_can_stay_home(server, monkeypatch):
    for name, value in {"PUBLIC_KEY": "pk-lf-1", "SECRET_KEY": "sk-lf-2", "HOST": server.root}.items():
        monkeypatch.setenv(f"LANGFUSE_{name}", value)
    collector = Collector(server, "/api/public/otel/v1/traces")
    server.script(Reply(status=500, error="private"), call("ls", path="private"), Reply(status=400, error="private"))
    with LangfuseTracing(capture_content=False):
        await ask("private")
    assert collector.headers["Authorization"] == f"Basic {base64.b64encode(b'pk-lf-1:sk-lf-2').decode()}"
    first, last = collector.named("chat scripted")
    assert (first.events, first.failed, last.facts["error.type"]) == (["retry"], False, "BadRequestError")
    assert b"private" not in collector.raw


async def test_a_collector_that_is_down_costs_only_the_spans(server, dead_address):
    assert (await ask("go", JaegerTracing(dead_address, timeout=0.1))).ok


def test_the_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(ConfigError, match=r"\[tracing\]"):
        JaegerTracing(server.root)
