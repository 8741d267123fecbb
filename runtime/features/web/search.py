"""Searching the web through litellm's providers. Choosing a provider does not import litellm."""

import json
import os
from typing import Any

from bandstand.runtime.base.secrets import remember_secret
from bandstand.runtime.base.text import one_line, suggestion
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.errands import Errand
from bandstand.runtime.llm import errors

MAX_RESULTS = 8
MAX_SNIPPET_CHARACTERS = 1000
SEARCH_SECONDS = 60

# Each provider's variables. With none named, the first whose variables are set is used.
SEARCH_PROVIDERS = {
    "tavily": ("TAVILY_API_KEY",),
    "brave": ("BRAVE_API_KEY",),
    "exa_ai": ("EXA_API_KEY",),
    "serper": ("SERPER_API_KEY",),
    "parallel_ai": ("PARALLEL_AI_API_KEY",),
    "linkup": ("LINKUP_API_KEY",),
    "firecrawl": ("FIRECRAWL_API_KEY",),
    "perplexity": ("PERPLEXITYAI_API_KEY",),
    "google_pse": ("GOOGLE_PSE_API_KEY", "GOOGLE_PSE_ENGINE_ID"),
    "dataforseo": ("DATAFORSEO_LOGIN", "DATAFORSEO_PASSWORD"),
    "searchapi": ("SEARCHAPI_API_KEY",),
    "you_com": ("YOUCOM_API_KEY",),
    "apiserpent": ("APISERPENT_API_KEY",),
    "fastcrw": ("CRW_API_KEY",),
    "nimble": ("NIMBLE_API_KEY",),
    "seltz": ("SELTZ_API_KEY",),
    "tinyfish": ("TINYFISH_API_KEY",),
    "webiq": ("WEBIQ_API_KEY",),
    "searxng": ("SEARXNG_API_BASE",),
}
# These need no key, or one that serves other ends, so a key says nothing of a wish to search with them.
ONLY_WHEN_NAMED = {
    "duckduckgo": (),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "xai": ("XAI_API_KEY",),
    "agentcore": ("AGENTCORE_GATEWAY_URL",),
    "bing_grounding": (),
    "litellm_proxy": ("LITELLM_PROXY_API_BASE",),
}
_ALL: dict[str, tuple[str, ...]] = {**SEARCH_PROVIDERS, **ONLY_WHEN_NAMED}


def search_provider(named: str | None) -> str | None:
    """The provider to use, if any. A named one that cannot work is an error."""
    if not named:
        return next((name for name in SEARCH_PROVIDERS if not _unset_variables(name)), None)
    if named not in _ALL:
        hint = suggestion(named, _ALL) or f" Use one of: {', '.join(_ALL)}."
        raise ConfigError(f'web_search is off: searchProvider is "{named}", which is unknown.{hint}')
    if unset := _unset_variables(named):
        raise ConfigError(f"web_search is off: set {' and '.join(unset)} to search with {named}.")
    return named


def _unset_variables(provider: str) -> list[str]:
    values = {name: os.environ.get(name, "").strip() for name in _ALL[provider]}
    for name, value in values.items():
        if name.endswith(("_KEY", "_PASSWORD")):
            remember_secret(value)
    return [name for name, value in values.items() if not value]


class Search(Errand):
    """One web search. Its model is `<provider>/search`, and its answer is a JSON list of results."""

    def quote(self) -> float | None:
        tiers = self.listed.get("tiered_pricing") or []
        fitting = (tier["input_cost_per_query"] for tier in tiers if tier["max_results_range"][1] >= MAX_RESULTS)
        return next(fitting, self.rate("input_cost_per_query"))

    async def work(self, litellm: Any) -> str:
        options = {"max_results": MAX_RESULTS, "timeout": SEARCH_SECONDS, **self.backend.request_defaults}
        found = await litellm.asearch(query=self.prompt, search_provider=self.provider, **options)
        results = []
        for each in found.results[: options["max_results"]]:
            result = {
                "title": one_line(each.title),
                "url": each.url,
                "snippet": one_line(each.snippet, MAX_SNIPPET_CHARACTERS),
            }
            if each.date:
                result["date"] = each.date
            results.append(result)
        return json.dumps(results, ensure_ascii=False)

    def explain(self, error: Exception) -> errors.LLMError:
        known = super().explain(error)
        if isinstance(known, errors.AuthenticationError) and (names := _ALL[self.provider]):
            return errors.AuthenticationError(f"{self.provider} refused the key: check {' and '.join(names)}.")
        return known
