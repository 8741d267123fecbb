"""The web tools, and the choice of a search provider."""

import json
from collections.abc import Iterable

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import count, one_line, well_formed
from bandstand.runtime.exceptions import ConfigError, ToolError
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.llm.litellm_backend import LiteLLM
from bandstand.runtime.llm.web_search import Search, search_provider
from bandstand.runtime.session.feature import Feature
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.errands import run_errand
from bandstand.runtime.tools.tool import Action, Tool, tool
from bandstand.runtime.tools.web import EXTERNAL, web_fetch

MAX_QUERY_CHARACTERS = 1000


class Web(Feature):
    def tools(self) -> Iterable[Tool]:
        return [web_fetch, self.web_search] if self._provider() else [web_fetch]

    def _provider(self) -> str | None:
        try:
            return search_provider(self.session.library.settings.search_provider)
        except ConfigError as error:
            self.session.warn_once(str(error))
            return None

    @tool(Risk.EXTERNAL)
    async def web_search(self, context: ToolContext, query: str) -> Action:
        """Search the web for titles, addresses and extracts."""
        if not query.strip() or len(query) > MAX_QUERY_CHARACTERS:
            raise ToolError(f"A query must have 1 to {MAX_QUERY_CHARACTERS:,} characters.")
        if redact(query) != query:
            raise ToolError("The query holds one of the user's keys, so it was not sent.")
        provider, settings = self._provider(), self.session.library.settings
        listed = settings.models.get(model := f"{provider}/search")
        stated = listed.model_dump(by_alias=True, exclude_none=True) if listed else {}
        own = {"retry_max_attempts": settings.max_retries + 1, **stated.pop("options", {})}
        search = Search(LiteLLM(model, model_settings=stated, **own), well_formed(query))

        async def perform() -> ToolResult:
            results = json.loads(await run_errand(context.run, search, "searching the web"))
            entries = [
                f"{number}. " + "\n".join(filter(None, map(each.get, ("title", "url", "date", "snippet"))))
                for number, each in enumerate(results, 1)
            ]
            text = "\n\n".join([f"[From {provider}. {EXTERNAL}]", *entries]) if results else "No results."
            return ToolResult(text, display={"summary": count(len(results), "result")}, untrusted=True, value=results)

        return Action(Intent(Risk.EXTERNAL, f"search the web with {provider}", one_line(query, 80)), perform)
