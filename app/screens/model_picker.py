"""The list of models, for /model and the agent form."""

from collections.abc import Sequence

from bandstand.app.base_app import BaseApp
from bandstand.app.screens.picker import Picker
from bandstand.runtime.api.commands.models import ModelListing
from bandstand.runtime.base.text import short_number
from bandstand.widgets.choices import Choice


async def pick_model(app: BaseApp, models: Sequence[ModelListing], current: str | None, query: str = "") -> str | None:
    picker = Picker(
        "Model",
        [_choice(each) for each in models],
        text="Dollars for a million tokens in and out, then the window. For any other, type provider/model.",
        start=current,
        query=query,
        as_typed=_as_typed,
    )
    picked = await app.dialog(picker)
    return picked.value if picked else None


def _choice(model: ModelListing) -> Choice:
    if not model.prices:
        price = "no price"
    elif model.prices[1]:
        price = "${:.2f} / ${:.2f}".format(*model.prices)
    else:
        price = "free"
    window = short_number(model.window) if model.window else ""
    return Choice(model.name, model.name, note=f"{price:>17} {window:>5}  {model.reach:<6}")


def _as_typed(text: str) -> Choice | None:
    return Choice(text, text, note="as typed") if "/" in text.strip("/") and " " not in text else None
