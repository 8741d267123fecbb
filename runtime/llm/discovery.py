"""Which models the user could use now."""

import asyncio

from bandstand.runtime.llm.direct import DirectLLM
from bandstand.runtime.llm.providers import LOCAL_SERVERS


async def local_models() -> list[str]:
    """The models of the local servers that are running, each asked at its usual address."""
    lists = await asyncio.gather(*(DirectLLM(f"{provider}/any").served_models() for provider in LOCAL_SERVERS))
    return [model for models in lists for model in models if "embed" not in model]
