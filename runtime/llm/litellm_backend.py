"""The backend that reaches every provider, through litellm."""

import re
from collections.abc import AsyncGenerator
from typing import Any

from bandstand.runtime.base.text import one_line
from bandstand.runtime.llm import errors
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.base import register_llm
from bandstand.runtime.llm.catalog import ModelInfo
from bandstand.runtime.llm.dialects import in_dialect, nearest_effort, with_cache_breakpoints
from bandstand.runtime.llm.litellm_loader import loaded_litellm
from bandstand.runtime.llm.providers import LOCAL_SERVERS, PROVIDERS, is_local, name_at_provider, provider_of
from bandstand.runtime.llm.remote import OLLAMA_WINDOW, RemoteLLM

_PREFIXES = re.compile(r"^(litellm\.\w+: |\w+(Error|Exception)(: | - | ))+")
_MESSAGE = re.compile(r"""["'](?:message|error)["']: ?(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)')""")
_NOT_LISTENING = re.compile(r"Cannot connect to host|Connection refused|Connect call failed|connection attempts failed")


@register_llm("litellm")
class LiteLLM(RemoteLLM):
    """Takes a litellm route such as `openai/gpt-5-mini`, and any of litellm's request parameters."""

    async def discover(self, listed: ModelInfo) -> ModelInfo:
        self.require_key()  # Before seconds of importing.
        await loaded_litellm()
        return await super().discover(listed)

    async def stream(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> AsyncGenerator[Chunk]:
        self.require_key()
        litellm = await loaded_litellm()
        request = self._request(model, messages, kwargs)
        try:
            reply = await litellm.acompletion(**request)
            if not request["stream"]:
                choice = reply.choices[0]
                yield _chunk(reply, choice.message, choice.finish_reason)
                return
            # litellm keeps each chunk and rebuilds the reply at the end, on threads that hold the screen up. Only its
            # callbacks and its cache read that copy's text.
            observed = litellm.callbacks or litellm.success_callback or litellm._async_success_callback or litellm.cache
            try:
                async for chunk in reply:
                    choice = chunk.choices[0] if chunk.choices else None
                    finish = choice and choice.finish_reason
                    # For some providers litellm makes up a finish reason when the stream just ends.
                    if finish and not (reply.received_finish_reason or reply.intermittent_finish_reason):
                        raise errors.ended_early()
                    yield (ours := _chunk(chunk, choice and choice.delta, finish))
                    if not observed and _is_only_text(ours) and len(reply.chunks) > 2 and reply.chunks[-1] is chunk:
                        reply.chunks.pop()
            finally:
                await reply.aclose()
        except errors.LLMError:
            raise
        except Exception as error:
            raise self.translate(error, model) from error

    def _request(self, model: str, messages: list[dict[str, Any]], options: dict[str, Any]) -> dict[str, Any]:
        request = {
            "messages": with_cache_breakpoints(model, in_dialect(model, messages)),
            "stream": True,
            "drop_params": True,
            # Retries and timeouts are ours, so that they can be seen and interrupted.
            "num_retries": 0,
            "max_retries": 0,
            "timeout": 86_400,
            **self.connection(model),
            **options,
        }
        if request["stream"]:
            request["stream_options"] = {"include_usage": True}
        if effort := request.get("reasoning_effort"):
            request["reasoning_effort"] = nearest_effort(effort, model, self.info, request.get("max_tokens"))
        if self.provider == "ollama":
            request.setdefault("num_ctx", self.info.window or OLLAMA_WINDOW)  # Else Ollama cuts the prompt silently.
        return request

    def connection(self, model: str) -> dict[str, Any]:
        """The arguments that tell litellm where to go, for any of its functions."""
        prefix = {"ollama": "ollama_chat", "llamacpp": "openai"}.get(provider_of(model))
        route = f"{prefix}/{name_at_provider(model)}" if prefix else model
        # litellm wants a key even for a server that has none. Bedrock and Azure would prefer it to their own sign-in.
        keyless = self.provider in {*PROVIDERS, *LOCAL_SERVERS} - {"ollama"}
        key = self.api_key or ("none" if self.api_base and keyless else None)
        return {"model": route, "api_base": self.api_base, "api_key": key}

    def translate(self, error: Exception, model: str) -> errors.LLMError:
        error = getattr(error, "original_exception", None) or error
        text, kind = str(error), type(error).__name__
        if "LLM Provider NOT provided" in text:
            return errors.NotFoundError(f'"{model}" names no known provider: write it like openai/gpt-5.4.')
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


def _chunk(whole: Any, delta: Any, finish_reason: str | None) -> Chunk:
    choice: dict[str, Any] = {"delta": delta.model_dump(exclude_none=True) if delta else {}}
    choice["finish_reason"] = finish_reason
    chunk: dict[str, Any] = {"choices": [choice]}
    if usage := getattr(whole, "usage", None):
        # litellm adds its own idea of the cost, and calls an unknown model free.
        chunk["usage"] = usage.model_dump(exclude_none=True, exclude={"cost"})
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
