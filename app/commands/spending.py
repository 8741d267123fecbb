"""Where the money went, and the cap on it."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import bars, heading, paragraph
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.prompt import Prompt
from bandstand.runtime.api.commands.choices import Choose
from bandstand.runtime.api.updates import Spent
from bandstand.runtime.api.view import ConversationView, Total
from bandstand.runtime.base.text import count, money, parse_dollars, short_number
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.agent_list import cost_text
from bandstand.widgets.drawing.lines import Part

MOST_PERIODS = 10
# The lengths, in seconds, of the periods that spending over time can be grouped by.
_PERIODS = (10, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86_400, 7 * 86_400)


async def budget(app: ChatApp, amount: str) -> None:
    now = f"{money(app.view.total.known_cost)} is spent, and the cap is {_cap(app.view)}."
    prompt = Prompt(
        "The cap for this conversation, in dollars", text=f"{now} It covers every agent. Write off for none."
    )
    if not (typed := amount or await app.dialog(prompt)):
        return
    if (cap := parse_dollars(typed)) is None:
        raise BandstandError(f'"{typed}" is not an amount. Write one like 5 or 2.50, or off.')
    await app.request(Choose({"max_cost": cap}))
    app.notify(f"The cap is {_cap(app.view)}.")


def _cap(view: ConversationView) -> str:
    return "off" if view.status.cap is None else money(view.status.cap)


async def cost(app: ChatApp, _: str) -> None:
    view, total = app.view, app.view.total
    if not view.spends:
        raise BandstandError(f"Nothing is spent yet, and the cap is {_cap(view)}.")
    effect = "saved" if total.cache_saving >= 0 else "has so far cost"
    lines = [
        f"{count(total.calls, 'call')}, with {short_number(total.prompt_tokens)} tokens in and "
        f"{short_number(total.completion_tokens)} out.",
        f"The cache served {_cached(total):.0%} of the input, and {effect} {money(abs(total.cache_saving))}.",
    ]
    if total.estimated:
        lines.append("~ marks a figure that includes an estimate, for a call that reported no usage.")
    if total.unpriced:
        lines.append('A model has no price: set it under "models" in config.json.')
    names = {each.id: "  " * each.depth + each.name for each in view.subagents()}
    by_agent = _grouped(view.spends, lambda spent: names.get(spent.agent, "lead"))
    parts = paragraph("\n".join(lines), "muted")
    parts += _section("By agent", {name: by_agent[name] for name in ("lead", *names.values()) if name in by_agent})
    parts += _section("By model", _grouped(view.spends, lambda spent: f"{spent.model} {spent.purpose}".strip()))
    parts += _section(
        "By turn", _grouped(sorted(view.spends, key=lambda spent: spent.turn), lambda spent: f"turn {spent.turn}")
    )
    parts += _section("Over time", _over_time(view.spends))
    title = f"Cost {_figure(total)}" + (f" of {_cap(view)}" if view.status.cap is not None else "")
    await app.dialog(Pager(title, parts))


def _figure(total: Total) -> str:
    return cost_text(total.cost, unpriced=total.unpriced, estimated=total.estimated)


def _cached(total: Total) -> float:
    return total.cache_read_tokens / max(total.prompt_tokens, 1)


def _grouped(spends: Sequence[Spent], key: Callable[[Spent], str]) -> dict[str, Total]:
    groups: dict[str, Total] = defaultdict(Total)
    for spent in spends:
        groups[key(spent)].add(spent)
    return groups


def _over_time(spends: Sequence[Spent]) -> dict[str, Total]:
    size = next(
        (size for size in _PERIODS if len({spent.at // size for spent in spends}) <= MOST_PERIODS), _PERIODS[-1]
    )
    if size < 60:
        form = "%H:%M:%S"
    elif size < 86_400:
        form = "%b %d %H:%M"
    else:
        form = "%b %d"
    ordered = sorted(spends, key=lambda spent: spent.at)
    return _grouped(ordered, lambda spent: time.strftime(form, time.localtime(math.floor(spent.at / size) * size)))


def _section(title: str, totals: dict[str, Total]) -> list[Part]:
    free = not any(total.cost for total in totals.values())
    any_cached = any(total.cache_read_tokens for total in totals.values())
    rows = []
    for name, total in totals.items():
        cached = f"{_cached(total):>4.0%} cached  " if any_cached else ""
        detail = f"{short_number(total.tokens):>5} tokens  {cached}{count(total.calls, 'call')}"
        rows.append((name, total.tokens if free else total.cost, _figure(total), detail))
    return [heading(title), *bars(rows)]
