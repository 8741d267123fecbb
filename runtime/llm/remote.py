"""What the two built-in backends share: an address, a key, and what the server tells of its models."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from bandstand.runtime.base.secrets import remember_secret
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.catalog import ModelInfo
from bandstand.runtime.llm.errors import AuthenticationError
from bandstand.runtime.llm.http import fetch_json
from bandstand.runtime.llm.providers import (
    LOCAL_SERVERS,
    PROVIDERS,
    default_address,
    find_key,
    is_local,
    is_openai,
    key_variable,
    name_at_provider,
)

# Ollama allocates memory for the whole window, so a model's full length is a poor default.
OLLAMA_WINDOW = 32_768


class RemoteLLM(BaseLLM):
    def __init__(self, model: str = "", *, api_base: str | None = None, api_key: str | None = None, **rest: Any):
        super().__init__(model, **rest)
        self.api_base = (api_base or default_address(self.provider) or "").rstrip("/") or None
        if self.provider == "ollama" and self.api_base:
            self.api_base = self.api_base.removesuffix("/v1")
        self._api_key = api_key
        remember_secret(api_key)

    @property
    def api_key(self) -> str | None:
        return self._api_key or find_key(self.provider)

    @property
    def issuer(self) -> str:
        # Any server may stand behind "openai/".
        host = urlsplit(self.api_base or "").netloc.rpartition("@")[2]
        return (
            f"openai@{host}" if self.provider == "openai" and host and not is_openai(self.api_base) else self.provider
        )

    def require_key(self) -> None:
        hosted = self.provider in PROVIDERS and (not self.api_base or self.provider == "openrouter")
        if hosted and not self.api_key:
            raise AuthenticationError(
                f"There is no key for {self.provider}: set {key_variable(self.provider)}, or use /login in the chat."
            )

    async def served_models(self) -> list[str]:
        return [f"{self.provider}/{entry['id']}" for entry in await self._model_list()]

    async def _model_list(self) -> list[dict[str, Any]]:
        if not self.api_base or self.provider == "anthropic":
            return []
        route = "v1/models" if self.provider == "ollama" else "models"
        entries = (await fetch_json(f"{self.api_base}/{route}", key=self.api_key)).get("data")
        return (
            [each for each in entries if isinstance(each, dict) and "id" in each] if isinstance(entries, list) else []
        )

    async def discover(self, listed: ModelInfo) -> ModelInfo:
        if "contextWindow" in self.model_settings:
            return listed
        name = name_at_provider(self.model)
        if self.provider == "ollama":
            facts = (await fetch_json(f"{self.api_base}/api/show", body={"model": name})).get("model_info") or {}
            lengths = [n for key, n in facts.items() if key.endswith(".context_length") and isinstance(n, int)]
            return replace(listed, window=min([*lengths, self.max_context_tokens or OLLAMA_WINDOW]))
        if listed.window or not (self.provider in LOCAL_SERVERS or is_local(self.api_base)):
            return listed
        entries = await self._model_list()
        for entry in entries:
            window = (entry.get("meta") or {}).get("n_ctx") or entry.get("max_model_len") or entry.get("context_length")
            if (entry["id"] == name or len(entries) == 1) and isinstance(window, int):
                return replace(listed, window=window)
        return listed
