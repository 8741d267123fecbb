"""`bandstand spend`."""

import json
import time
from collections import defaultdict
from datetime import datetime, timedelta

import click

from bandstand.app.cli.tables import echo_table
from bandstand.runtime.api.view import Total
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.text import count, money, short_number
from bandstand.runtime.store.ledger import read_spend

MOST_ROWS = 20
BAR_CELLS = 20


@click.command()
@click.option("--days", type=click.IntRange(1, 36_500), default=30, show_default=True, help="How far back to look.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def spend(days: int, as_json: bool) -> None:
    """Show what all conversations spent, by day, model and agent."""
    midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
    total = Total()
    groups = {name: defaultdict[str, Total](Total) for name in ("day", "model", "agent")}
    for entry in read_spend(Home.find(), (midnight - timedelta(days - 1)).timestamp()):
        spent = entry.spent
        total.add(spent)
        keys = time.strftime("%Y-%m-%d", time.localtime(spent.at)), spent.model, entry.agent_name
        for group, key in zip(groups.values(), keys, strict=True):
            group[key].add(spent)
    if as_json:
        parts = {
            f"by{name.title()}": {key: _facts(each) for key, each in group.items()} for name, group in groups.items()
        }
        click.echo(json.dumps(_facts(total) | parts))
        return
    click.echo(f"{_figure(total)} in the last {count(days, 'day')}, over {count(total.calls, 'call')}.")
    if not total.calls:
        return
    for name, group in groups.items():
        ordered = sorted(group.items(), key=lambda item: item[0] if name == "day" else -item[1].cost)
        shown = ordered if name == "day" else ordered[:MOST_ROWS]
        largest = max(each.cost for each in group.values()) or 1
        note = f" (the dearest {MOST_ROWS} of {len(ordered)})" if len(shown) < len(ordered) else ""
        click.echo(f"\nBy {name}{note}")
        rows = []
        for key, each in shown:
            bar = "━" * round(BAR_CELLS * each.cost / largest)
            rows.append((f"  {key}", _figure(each), f"{short_number(each.tokens)} tokens", bar))
        echo_table(rows, right=(1, 2))


def _figure(total: Total) -> str:
    known = f"~{money(total.cost)}" if total.estimated else money(total.cost)
    if not total.unpriced:
        return known
    return f"{known} + unknown" if total.cost else "unknown"


def _facts(total: Total) -> dict[str, object]:
    cost = None if total.unpriced else round(total.cost, 8)
    return {"costUSD": cost, "totalTokens": total.tokens, "calls": total.calls, "estimated": total.estimated}
