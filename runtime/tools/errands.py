"""Running an errand on behalf of an agent."""

from bandstand.runtime.exceptions import ModelPricingUnavailableError
from bandstand.runtime.hooks.events import RunHandle
from bandstand.runtime.llm.errands import Errand
from bandstand.runtime.llm.messages import user_message


async def run_errand(run: RunHandle, errand: Errand, purpose: str) -> str:
    """A side call of `run`: it has no tools and no history, and the run's budgets and ledger cover it."""
    try:
        return (await run.ask([user_message(errand.prompt)], purpose, llm=errand)).content
    except ModelPricingUnavailableError:
        raise ModelPricingUnavailableError(
            f"{errand.model} has no known price, so a cost cap cannot hold: "
            'set its costPerUnit under "models" in config.json.'
        ) from None
