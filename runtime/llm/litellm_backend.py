"""The backend that reaches every provider, through litellm."""

import re
import sys
from collections.abc import AsyncGenerator
from importlib.util import find_spec
from typing import Any

from bandstand.runtime.base.open_files import is_out_of_files
from bandstand.runtime.base.text import one_line
from bandstand.runtime.llm import claude, errors
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.base import register_llm
from bandstand.runtime.llm.catalog import ModelInfo
from bandstand.runtime.llm.dialects import cache_headers, in_dialect, is_grok, nearest_effort, tools_for_gemini
from bandstand.runtime.llm.litellm_dialects import ReplyOrder, claude_in_order, openai_options, with_phases
from bandstand.runtime.llm.litellm_loader import loaded_litellm
from bandstand.runtime.llm.messages import without_native_items
from bandstand.runtime.llm.pictures import with_small_pictures
from bandstand.runtime.llm.providers import (
    LOCAL_SERVERS,
    PROVIDERS,
    default_api,
    is_cloud_model,
    is_local,
    name_at_provider,
    provider_of,
)
from bandstand.runtime.llm.remote import OLLAMA_WINDOW, RemoteLLM

_PREFIXES = re.compile(r"^(litellm\.\w+: |\w+(Error|Exception)(: | - | ))+")
_MESSAGE = re.compile(r"""["'](?:message|error)["']: ?(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)')""")
# The providers to which litellm speaks Claude's own format. At the others, Claude stands behind chat completions.
_CLAUDES_HOSTS = ("anthropic", "bedrock", "vertex_ai", "azure_ai")
_ONE_DAY = 86_400
_COPILOT_SIGN_IN = "from litellm.llms.github_copilot.authenticator import Authenticator as A; A().get_access_token()"
_NOT_LISTENING = re.compile(r"Cannot connect to host|Connection refused|Connect call failed|connection attempts failed")


@register_llm("litellm")
class LiteLLM(RemoteLLM):
    """Takes a litellm route such as `openai/gpt-5-mini`, and any of litellm's request parameters."""

    async def discover(self, listed: ModelInfo) -> ModelInfo:
        # Importing litellm takes seconds, so a missing key or library is reported first.
        self.require_key()
        if self.provider == "vertex_ai" and not (find_spec("google") and find_spec("google.auth")):
            raise errors.AuthenticationError(
                f"Vertex AI needs Google's library: run `{sys.executable} -m pip install google-auth` "
                "(or `pipx inject bandstand google-auth`), then `gcloud auth application-default login`."
            )
        await loaded_litellm()
        return await super().discover(listed)

    async def stream(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> AsyncGenerator[Chunk]:
        self.require_key()
        litellm = await loaded_litellm()
        if claude.is_claude(model):
            messages = await with_small_pictures(messages)
        request = self._request(model, messages, kwargs)
        order = ReplyOrder(is_claude=self._speaks_claude(model))
        try:
            reply = await litellm.acompletion(**request)
            if not request["stream"]:
                choice = reply.choices[0]
                yield order.noted(_chunk(reply, choice.message, choice.finish_reason))
                return
            # litellm keeps each chunk and rebuilds the reply at the end, on threads that hold the screen up. Only its
            # callbacks and its cache read that copy's text, so without those the chunks of plain text are dropped.
            observed = litellm.callbacks or litellm.success_callback or litellm._async_success_callback or litellm.cache
            try:
                async for chunk in reply:
                    choice = chunk.choices[0] if chunk.choices else None
                    finish = choice.finish_reason if choice else None
                    # For some providers litellm makes up a finish reason when the stream just ends.
                    if finish and not (reply.received_finish_reason or reply.intermittent_finish_reason):
                        raise errors.ended_early()
                    ours = _chunk(chunk, choice.delta if choice else None, finish)
                    if not observed and _is_only_text(ours) and len(reply.chunks) > 2 and reply.chunks[-1] is chunk:
                        reply.chunks.pop()
                    yield order.noted(ours)
            finally:
                await reply.aclose()
        except errors.LLMError:
            raise
        except Exception as error:
            raise self.translate(error, model) from error

    def _request(self, model: str, messages: list[dict[str, Any]], options: dict[str, Any]) -> dict[str, Any]:
        messages = in_dialect(model, messages)
        messages = claude.with_cache_breakpoints(model, messages, on_tool_results=self._speaks_claude(model))
        if self._speaks_claude(model):
            options = claude.with_thinking(model, self.info, options, self.refused)
            is_off = claude.thinking_is_off(model, options)
            messages = claude_in_order(claude.without_thinking(messages) if is_off else messages)
        elif effort := options.get("reasoning_effort"):
            options["reasoning_effort"] = nearest_effort(effort, model, self.info, self.refused)
        if self._uses_responses():
            messages = with_phases(messages)
        if self.provider in ("openai", "azure"):
            options = openai_options(options, self.info, self.refused, responses=self._uses_responses())
        if "gemini" in model and "tools" in options:
            options["tools"] = tools_for_gemini(options["tools"])
        if headers := cache_headers(model, messages):
            options["extra_headers"] = headers | options.get("extra_headers", {})
        request = {
            "messages": without_native_items(messages),
            "stream": True,
            "drop_params": True,
            # Retries and timeouts are ours, so that they can be seen and interrupted.
            "num_retries": 0,
            "max_retries": 0,
            "timeout": _ONE_DAY,
            **self.connection(model),
            **options,
        }
        if request["stream"]:
            request["stream_options"] = {"include_usage": True}
        if self._uses_responses():
            request["model"] = f"{self.provider}/responses/{name_at_provider(model).removeprefix('responses/')}"
        if self.provider == "ollama" and not is_cloud_model(model):
            request.setdefault("num_ctx", self.info.window or OLLAMA_WINDOW)  # Else Ollama cuts the prompt silently.
        return request

    def _speaks_claude(self, model: str) -> bool:
        return claude.is_claude(model) and self.provider in _CLAUDES_HOSTS

    def _uses_responses(self) -> bool:
        """Where this is false, litellm may still choose Responses for a model that takes tools only there."""
        if self.api or self.provider != "openai":
            return self.api == "responses" and self.provider in ("openai", "azure")
        return default_api(self.provider, self.api_base) == "responses" and bool(self.info.reasoning)

    def connection(self, model: str) -> dict[str, Any]:
        """The arguments that tell litellm where to go, for any of its functions."""
        prefix = {"ollama": "ollama_chat", "llamacpp": "openai"}.get(provider_of(model))
        route = f"{prefix}/{name_at_provider(model)}" if prefix else model
        # litellm wants a key even for a server that has none, so it is given a placeholder. Bedrock and Azure get
        # none, because they would use it in place of their own sign-in.
        needs_placeholder = self.provider in {*PROVIDERS, *LOCAL_SERVERS} - {"ollama"}
        key = self.api_key or ("none" if self.api_base and needs_placeholder else None)
        return {"model": route, "api_base": self.api_base, "api_key": key}

    def translate(self, error: Exception, model: str) -> errors.LLMError:
        error = getattr(error, "original_exception", None) or error
        text, kind = str(error), type(error).__name__
        if "LLM Provider NOT provided" in text:
            return errors.NotFoundError(f'"{model}" names no known provider: write it like openai/gpt-5.4.')
        if "Copilot device-code login" in text:
            return errors.AuthenticationError(
                f'GitHub Copilot needs a sign-in. Run this once: {sys.executable} -c "{_COPILOT_SIGN_IN}"'
            )
        if "tool_use_failed" in text:  # litellm takes Groq's code for a number, and fails on it.
            said = next((str(cause) for cause in _causes(error) if "tool_use_failed" not in str(cause)), "")
            return errors.error_for_status(400, f"tool_use_failed: {said}".removesuffix(": "), model)
        if any(map(is_out_of_files, _causes(error))):
            return errors.out_of_files()
        if any(_NOT_LISTENING.search(str(cause)) for cause in _causes(error)):
            if self.api_base and is_local(self.api_base):
                return errors.unreachable(self.api_base)
            return errors.APIConnectionError(f"Cannot reach {self.api_base or self.provider}: check the network.")
        match = _MESSAGE.search(text)
        detail = (match[1] or match[2] or "") if match else _PREFIXES.sub("", text.split("\nTraceback")[0])
        detail = re.sub(r"\\+n", " ", detail)
        status = getattr(error, "status_code", None)
        if kind == "APIConnectionError" or not isinstance(status, int):
            return errors.APIConnectionError(f"The reply ended before it was complete ({one_line(detail)}).")
        if kind == "ContextWindowExceededError":
            status = 413
        headers = getattr(error, "litellm_response_headers", None) or getattr(error, "headers", None)
        headers = headers or getattr(getattr(error, "response", None), "headers", None) or {}
        return errors.error_for_status(status, detail, model, headers.get("retry-after"))


def _causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _is_only_text(chunk: Chunk) -> bool:
    choice = chunk["choices"][0]
    said = {key for key, value in choice["delta"].items() if value}
    return "usage" not in chunk and not choice["finish_reason"] and said <= {"role", "content", "reasoning_content"}


def _chunk(whole: Any, delta: Any, finish_reason: str | None) -> dict[str, Any]:
    choice: dict[str, Any] = {"delta": delta.model_dump(exclude_none=True) if delta else {}}
    choice["finish_reason"] = finish_reason
    chunk: dict[str, Any] = {"choices": [choice]}
    if usage := getattr(whole, "usage", None):
        # litellm adds its own idea of the cost, and calls an unknown model free.
        chunk["usage"] = usage.model_dump(exclude_none=True, exclude={"cost"})
        if is_grok(whole.model or "") and (stated := getattr(usage, "cost", None)):  # Here it passes on xAI's figure.
            chunk["usage"]["cost"] = stated
    if whole.choices:
        first = whole.choices[0]
        if logprobs := getattr(first, "logprobs", None):
            choice["logprobs"] = logprobs if isinstance(logprobs, dict) else logprobs.model_dump()
        extra = {**(first.model_extra or {}), **(getattr(first, "provider_specific_fields", None) or {})}
        if extra.get("native_finish_reason") in errors.BROKEN_ENDINGS:  # litellm calls these "stop".
            choice["finish_reason"] = extra["native_finish_reason"]
        if ids := extra.get("token_ids"):
            choice["token_ids"] = ids
    if ids := getattr(whole, "prompt_token_ids", None):
        chunk["prompt_token_ids"] = ids
    return chunk
