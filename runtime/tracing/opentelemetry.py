"""Sends runs as OpenTelemetry spans over OTLP/HTTP, named by the conventions for generative AI."""

import base64
import json
import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from bandstand.runtime.base.previews import clipped, preview, previews
from bandstand.runtime.base.secrets import remember_secret
from bandstand.runtime.exceptions import ConfigError, StaleQueryError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.llm.messages import ChatMessage
from bandstand.runtime.llm.responses import LLMResponse
from bandstand.runtime.tracing.observer import Observer, error_text, exec_text
from bandstand.runtime.tracing.trajectory import text_of

if TYPE_CHECKING:
    from opentelemetry.trace import Span

FIELD_CHARACTERS = 16_000
# A span holds the latest messages that fit, since collectors refuse large batches.
PROMPT_CHARACTERS = 100_000
# The spans of ended runs are remembered, because a child can start after its parent's turn has ended.
_ENDED_RUNS_KEPT = 1000
_PROVIDER_NAMES = {
    "gemini": "gcp.gemini",
    "vertex_ai": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
}


class OpenTelemetryTracing(Observer):
    """Exports runs, model calls and tool calls as spans to an OTLP collector.

    Without an endpoint, the OTEL_EXPORTER_OTLP_* variables decide. The global tracer provider is left alone.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        service_name: str = "bandstand",
        *,
        headers: Mapping[str, str] | None = None,
        capture_content: bool = True,
        timeout: float = 5.0,
    ) -> None:
        super().__init__()
        try:
            import opentelemetry.exporter.otlp.proto.http.trace_exporter
            import opentelemetry.sdk.trace  # noqa: F401
        except ImportError as error:
            raise ConfigError(
                f'{type(self).__name__} needs OpenTelemetry: in Bandstand\'s folder, run pip install ".[tracing]".'
            ) from error
        self.endpoint = endpoint and _traces_address(endpoint)
        self.service_name = service_name
        self.capture_content = capture_content
        self.timeout = timeout
        self._headers = dict(headers or {})
        # Open spans, by run and then by "run", "query", "code" or a call's id.
        self._spans: dict[tuple[str, str], Span] = {}
        self._ended: OrderedDict[str, Span] = OrderedDict()

    def open(self) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        exporter = OTLPSpanExporter(self.endpoint, headers=self._headers or None, timeout=self.timeout)
        self._provider = TracerProvider(resource=Resource.create({"service.name": self.service_name}))
        self._provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=64))
        self._tracer = self._provider.get_tracer("bandstand")

    def close(self, exc: BaseException | None) -> None:
        while self._spans:
            _, span = self._spans.popitem()
            span.end()
        self._provider.shutdown()

    def observe(self, event: ev.Event) -> None:
        match event:
            case ev.InvokeEnter():
                self._start_run(event)
            case ev.InvokeSend():
                self._set_content(event, "run", {"input.value": json.dumps(previews(event.inputs, FIELD_CHARACTERS))})
            case ev.InvokeExit():
                if isinstance(event.outcome, ev.Completed):
                    self._set_content(event, "run", {"output.value": preview(event.outcome.result, FIELD_CHARACTERS)})
                self._end(event, "run", event.outcome)
            case ev.LLMQuerySend():
                self._start_query(event)
            case ev.LLMQueryRetry() if span := self._spans.get((event.invoke_id, "query")):
                why = error_text(event.exception) if self.capture_content else type(event.exception).__name__
                span.add_event("retry", {"attempt": event.attempt_number, "error": why})
                if event.partial:
                    span.set_attributes(_usage(event.partial))
            case ev.LLMQueryExit():
                self._end_query(event)
            case ev.REPLExecEnter() if event.run.writes_code:  # Otherwise a tool call has the span.
                self._start_tool(event, "code", name="python", inside="run")
                self._set_content(event, "code", {"gen_ai.tool.call.arguments": clipped(event.code, FIELD_CHARACTERS)})
            case ev.REPLExecExit():
                self._end_code(event)
            case ev.ToolCallEnter():
                self._start_tool(event, event.call_id, name=event.name, inside=event.inside or "run")
                arguments = clipped(json.dumps(dict(event.arguments), default=repr), FIELD_CHARACTERS)
                self._set_content(event, event.call_id, {"gen_ai.tool.call.arguments": arguments})
            case ev.ToolCallExit():
                self._end_tool(event)

    def _start_run(self, event: ev.InvokeEnter) -> None:
        run = event.run
        parent_id = event.parent_invoke_id or ""
        parent = (
            self._spans.get((parent_id, "code")) or self._spans.get((parent_id, "run")) or self._ended.get(parent_id)
        )
        facts = {"gen_ai.agent.name": run.name, "gen_ai.agent.id": run.invoke_id, "bandstand.depth": run.depth}
        self._start(event, "run", "invoke_agent", run.purpose or run.name, parent, facts | _model(event))

    def _start_query(self, event: ev.LLMQuerySend) -> None:
        facts = _model(event)
        parent = self._spans.get((event.invoke_id, "run"))
        defaults = event.config.llm.request_defaults
        facts |= {
            f"gen_ai.request.{key}": value
            for key in ("temperature", "top_p", "max_tokens", "seed")
            if isinstance(value := defaults.get(key), int | float)
        }
        facts["bandstand.iteration"] = event.iteration
        self._start(event, "query", "chat", facts["gen_ai.request.model"], parent, facts)
        if self.capture_content:
            self._set_content(event, "query", {"gen_ai.input.messages": _latest(event.messages)})

    def _end_query(self, event: ev.LLMQueryExit) -> None:
        if not (span := self._spans.get((event.invoke_id, "query"))):
            return
        if event.billed:
            span.set_attributes(_usage(event.billed))
        if isinstance(event.outcome, ev.Completed):
            response = event.outcome.result
            span.set_attribute("gen_ai.response.finish_reasons", [response.finish_reason])
            said = _message(response.as_message()) | {"finish_reason": response.finish_reason}
            self._set_content(event, "query", {"gen_ai.output.messages": json.dumps([said])})
        self._end(event, "query", event.outcome)

    def _start_tool(self, event: ev.Event, key: str, name: str, inside: str) -> None:
        facts = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        if key != "code":
            facts["gen_ai.tool.call.id"] = key
        parent = self._spans.get((event.invoke_id, inside)) or self._spans.get((event.invoke_id, "run"))
        self._start(event, key, "execute_tool", name, parent, facts)

    def _end_code(self, event: ev.REPLExecExit) -> None:
        outcome = event.outcome
        if isinstance(outcome, ev.Completed):
            self._set_content(event, "code", {"gen_ai.tool.call.result": exec_text(outcome.result, FIELD_CHARACTERS)})
            if error := getattr(outcome.result, "exception", None):
                outcome = ev.Failed(error)
        self._end(event, "code", outcome)

    def _end_tool(self, event: ev.ToolCallExit) -> None:
        if isinstance(event.outcome, ev.Completed):
            result = event.outcome.result
            self._set_content(event, event.call_id, {"gen_ai.tool.call.result": clipped(result.text, FIELD_CHARACTERS)})
            if result.is_error and (span := self._spans.get((event.invoke_id, event.call_id))):
                self._mark_failed(span, result.shown.status or "tool_error", clipped(result.text, 300))
        self._end(event, event.call_id, event.outcome)

    def _start(
        self, event: ev.Event, key: str, operation: str, subject: str, parent: "Span | None", facts: Mapping[str, Any]
    ) -> None:
        from opentelemetry.trace import SpanKind, set_span_in_context

        self._spans[event.invoke_id, key] = self._tracer.start_span(
            f"{operation} {subject}".strip(),
            # Without a parent of ours it joins the caller's current span, if there is one.
            context=set_span_in_context(parent) if parent else None,
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes={"gen_ai.operation.name": operation, **facts},
            start_time=int(event.timestamp * 1e9),
        )

    def _set_content(self, event: ev.Event, key: str, attributes: Mapping[str, str]) -> None:
        if self.capture_content and (span := self._spans.get((event.invoke_id, key))):
            span.set_attributes(attributes)

    def _end(self, event: ev.Event, key: str, outcome: ev.Completed[Any] | ev.Aborted | ev.Failed) -> None:
        from opentelemetry.trace import NonRecordingSpan

        if not (span := self._spans.pop((event.invoke_id, key), None)):
            return
        if not isinstance(outcome, ev.Completed) and not isinstance(outcome.exception, StaleQueryError):
            self._mark_failed(span, type(outcome.exception).__name__, error_text(outcome.exception))
        span.end(int(event.timestamp * 1e9))
        if key == "run":
            self._ended[event.invoke_id] = NonRecordingSpan(span.get_span_context())
            if len(self._ended) > _ENDED_RUNS_KEPT:
                self._ended.popitem(last=False)

    def _mark_failed(self, span: "Span", kind: str, text: str) -> None:
        from opentelemetry.trace import StatusCode

        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, clipped(text, 1000) if self.capture_content else None)


class JaegerTracing(OpenTelemetryTracing):
    """Exports spans to Jaeger, by default at its usual local address."""

    def __init__(
        self, endpoint: str = "http://localhost:4318/v1/traces", service_name: str = "bandstand", **options: Any
    ) -> None:
        super().__init__(endpoint, service_name, **options)


class LangfuseTracing(OpenTelemetryTracing):
    """Exports spans to Langfuse.

    What is not given comes from LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_BASE_URL or LANGFUSE_HOST.
    """

    def __init__(
        self, public_key: str | None = None, secret_key: str | None = None, base_url: str | None = None, **options: Any
    ) -> None:
        public_key = public_key or os.environ.get("LANGFUSE_PUBLIC_KEY", "").strip()
        secret_key = secret_key or os.environ.get("LANGFUSE_SECRET_KEY", "").strip()
        if not public_key or not secret_key:
            raise ConfigError("LangfuseTracing has no keys: set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY.")
        credential = base64.b64encode(f"{public_key}:{secret_key}".encode()).decode()
        remember_secret(secret_key)
        remember_secret(credential)
        base_url = base_url or os.environ.get("LANGFUSE_BASE_URL") or os.environ.get("LANGFUSE_HOST")
        endpoint = f"{(base_url or 'https://cloud.langfuse.com').rstrip('/')}/api/public/otel/v1/traces"
        headers = {"Authorization": f"Basic {credential}", **options.pop("headers", {})}
        super().__init__(endpoint, headers=headers, **options)


def _traces_address(endpoint: str) -> str:
    parts = urlsplit(endpoint)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ConfigError(f"{endpoint} is not an address for traces: give one like http://localhost:4318.")
    return endpoint if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()


def _model(event: ev.Event) -> dict[str, Any]:
    llm = event.config.llm
    provider = llm.provider
    name = llm.model.partition("/")[2] or llm.model
    return {"gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider), "gen_ai.request.model": name}


def _usage(response: LLMResponse) -> dict[str, int | float]:
    usage = response.usage
    counts: dict[str, int | float] = {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
    return counts if response.cost is None else counts | {"gen_ai.usage.cost": response.cost}


def _latest(messages: Sequence[ChatMessage]) -> str:
    """The system prompt, and as many of the latest messages as fit."""
    head = [json.dumps(_message(each)) for each in messages[:1] if each["role"] == "system"]
    kept = []
    room = PROMPT_CHARACTERS
    for message in reversed(messages[len(head) :]):
        kept.append(json.dumps(_message(message)))
        room -= len(kept[-1])
        if room < 0:
            break
    return f"[{', '.join(head + kept[::-1])}]"


def _message(message: ChatMessage) -> dict[str, Any]:
    text = clipped(text_of(message), FIELD_CHARACTERS)
    if message["role"] == "tool":
        part = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text}
        return {"role": "tool", "parts": [part]}
    said = {"reasoning": clipped(message.get("reasoning", ""), FIELD_CHARACTERS), "text": text}
    parts = [{"type": kind, "content": content} for kind, content in said.items() if content]
    for call in message.get("tool_calls", []):
        name = call["function"]["name"]
        arguments = clipped(call["function"]["arguments"], FIELD_CHARACTERS)
        parts.append({"type": "tool_call", "id": call["id"], "name": name, "arguments": arguments})
    return {"role": message["role"], "parts": parts}
