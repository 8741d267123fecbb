"""Imports litellm, which takes seconds, without blocking a loop or printing over the screen."""

import gc
import logging
import os
import sys
import threading
import warnings
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.llm.watch import current_watch

_lock = threading.Lock()
_module: Any = None


async def loaded_litellm() -> Any:
    return _module or await THREADS.run(import_litellm)


def import_litellm() -> Any:
    global _module
    with _lock:
        if _module is None:
            _module = _import()
    return _module


def _import() -> Any:
    # Without these the import fetches a price list, and loads a .env file from the current folder.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    # Full collections during the import hold every other thread up for a quarter of a second.
    collecting = gc.isenabled()
    gc.disable()
    try:
        import litellm

        _watch_responses()
        gc.freeze()
    finally:
        if collecting:
            gc.enable()
    litellm.suppress_debug_info = True
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # Honest output repeats itself, as in a table of zeros.
    litellm.disable_token_counter = True  # Its guess would pass for the server's count; ours is labelled.
    # litellm would turn these endings into "stop", and pass half an answer as whole. On "error" it raises.
    endings = getattr(sys.modules.get("litellm.litellm_core_utils.core_helpers"), "_FINISH_REASON_MAP", None)
    if isinstance(endings, dict):
        endings |= dict.fromkeys(("error", "network_error", "insufficient_system_resource"), "error")
    for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
        logger = logging.getLogger(name)
        logger.handlers = [logging.NullHandler()]
        logger.setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings|Items? .* using the `ReadOnly`")
    warnings.filterwarnings("ignore", module="litellm")
    return litellm


def _watch_responses() -> None:
    """Have litellm's transport report to the call's watch. litellm itself hides keep-alives and most headers."""
    transport: Any = sys.modules.get("litellm.llms.custom_httpx.aiohttp_transport")
    if not hasattr(transport, "AiohttpResponseStream"):
        return

    class WatchedStream(transport.AiohttpResponseStream):  # type: ignore[misc]
        """The body of one HTTP response."""

        def __init__(self, response: Any) -> None:
            super().__init__(response)
            self._watch = current_watch()
            self._watch.answered(response.status, response.headers)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            async with aclosing(super().__aiter__()) as pieces:
                async for piece in pieces:
                    self._watch.heard()
                    yield piece

    transport.AiohttpResponseStream = WatchedStream
