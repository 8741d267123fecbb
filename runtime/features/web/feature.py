"""The web tools, and the choice of a search provider."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import count, one_line, well_formed
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.exceptions import ConfigError, ToolError
from bandstand.runtime.features.errands import run_errand
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.features.web.pages import EXTERNAL, web_fetch
from bandstand.runtime.features.web.search import Search, search_provider
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.llm.litellm_backend import LiteLLM
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import Action, Tool, tool

MAX_QUERY_CHARACTERS = 1000


@dataclass(eq=False)
class Web(Feature):
    """Fetching always works. Searching is offered once a provider for it has a key."""

    group = ToolGroup("Web", ("web_fetch", "web_search"), about="fetch pages and search")

    library: Library
    notices: Notices

    def tools(self) -> Iterable[Tool]:
        return [web_fetch, self.web_search] if self._provider() else [web_fetch]

    def _provider(self) -> str | None:
        try:
            return search_provider(self.library.settings.search_provider)
        except ConfigError as error:
            self.notices.warn_once(str(error))
            return None

    @tool(Risk.EXTERNAL)
    async def web_search(self, context: ToolContext, query: str) -> Action:
        """Search the web for titles, addresses and extracts."""
        if not query.strip() or len(query) > MAX_QUERY_CHARACTERS:
            raise ToolError(f"A query must have 1 to {MAX_QUERY_CHARACTERS:,} characters.")
        if redact(query) != query:
            raise ToolError("The query holds one of the user's keys, so it was not sent.")
        provider, settings = self._provider(), self.library.settings
        model = f"{provider}/search"
        stated = settings.stated_for(model)
        own = {"retry_max_attempts": settings.max_retries + 1, **stated.pop("options", {})}
        search = Search(LiteLLM(model, model_settings=stated, **own), well_formed(query))

        async def perform() -> ToolResult:
            results = json.loads(await run_errand(context.run, search, "searching the web"))
            entries = [
                f"{number}. " + "\n".join(filter(None, map(each.get, ("title", "url", "date", "snippet"))))
                for number, each in enumerate(results, 1)
            ]
            text = "\n\n".join([f"[From {provider}. {EXTERNAL}]", *entries]) if results else "No results."
            return ToolResult(
                text, display=Display(summary=count(len(results), "result")), untrusted=True, value=results
            )

        return Action(Intent(Risk.EXTERNAL, f"search the web with {provider}", one_line(query, 80)), perform)
