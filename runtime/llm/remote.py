"""What the two built-in backends share: an address, a key, and what the server tells of its models."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from bandstand.runtime.base.secrets import remember_secret
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.catalog import FREE, ModelInfo
from bandstand.runtime.llm.errors import AuthenticationError
from bandstand.runtime.llm.http import fetch_json
from bandstand.runtime.llm.providers import (
    LOCAL_SERVERS,
    PROVIDERS,
    default_address,
    find_key,
    is_cloud_model,
    is_local,
    is_openai,
    key_variable,
    name_at_provider,
)

# Ollama allocates memory for the whole window, so a model's full length is a poor default.
OLLAMA_WINDOW = 32_768


class RemoteLLM(BaseLLM):
    """A backend that reaches a server. `api` names the wire format, where it is not the provider's usual one."""

    def __init__(
        self,
        model: str = "",
        *,
        api_base: str | None = None,
        api_key: str | None = None,
        api: str | None = None,
        **rest: Any,
    ) -> None:
        super().__init__(model, **rest)
        self.api: str | None = api or self.model_settings.get("api")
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
        # Any server may stand behind "openai/", so each host counts as an issuer of its own.
        host = urlsplit(self.api_base or "").netloc.rpartition("@")[2]
        if self.provider == "openai" and host and not is_openai(self.api_base):
            return f"openai@{host}"
        return self.provider

    @property
    def is_local(self) -> bool:
        return self.provider in LOCAL_SERVERS or is_local(self.api_base)

    @property
    def may_tag_reasoning(self) -> bool:
        # A model that the catalog prices is a hosted one behind a local gateway, and may well write about such tags.
        return self.is_local and self.info.price in (None, FREE)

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
        if not isinstance(entries, list):
            return []
        return [each for each in entries if isinstance(each, dict) and "id" in each]

    async def discover(self, listed: ModelInfo) -> ModelInfo:
        if "contextWindow" in self.model_settings:
            return listed
        name = name_at_provider(self.model)
        if self.provider == "ollama":
            shown = await fetch_json(f"{self.api_base}/api/show", body={"model": name})
            if isinstance(abilities := shown.get("capabilities"), list) and "supportsTools" not in self.model_settings:
                listed = replace(listed, tools="tools" in abilities)
            facts = shown.get("model_info") or {}
            lengths = [n for key, n in facts.items() if key.endswith(".context_length") and isinstance(n, int)]
            if is_cloud_model(self.model):
                return replace(listed, window=min(lengths, default=listed.window))
            return replace(listed, window=min([*lengths, self.max_context_tokens or OLLAMA_WINDOW]))
        if self.provider == "lm_studio" and (window := await self._lm_studio_window(name)):
            return replace(listed, window=window)
        if listed.window or not self.is_local:
            return listed
        entries = await self._model_list()
        for entry in entries:
            window = (entry.get("meta") or {}).get("n_ctx") or entry.get("max_model_len") or entry.get("context_length")
            if (entry["id"] == name or len(entries) == 1) and isinstance(window, int):
                return replace(listed, window=window)
        return listed

    async def _lm_studio_window(self, name: str) -> int | None:
        """Only LM Studio's own route gives the window. A model is often loaded with less than its full length."""
        root = (self.api_base or "").removesuffix("/v1")
        entries = (await fetch_json(f"{root}/api/v0/models", key=self.api_key)).get("data")
        for entry in entries if isinstance(entries, list) else []:
            if isinstance(entry, dict) and entry.get("id") == name:
                window = entry.get("loaded_context_length") or entry.get("max_context_length")
                return window if isinstance(window, int) else None
        return None
