"""The chat in its main states, reached through the real runtime. The snapshots and `make screenshots` both use them."""

import asyncio
import os
import re
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from bandstand.app.application import Application
from bandstand.runtime import Options
from bandstand.runtime.api.client import Target
from bandstand.runtime.api.updates import Directed, FactsChanged
from bandstand.runtime.base.files import write_json
from bandstand.runtime.base.home import Home
from bandstand.runtime.host import tour
from bandstand.runtime.host.local import LocalClient
from bandstand.runtime.llm.providers import LOCAL_SERVERS
from support.driving import until
from support.json_client import chat_app
from support.screen import User
from support.server import WAIT, Reply, ScriptedServer, call, cast, held, sh

MODEL = "openai/gpt-5.4"
NOW = 1_800_000_000
ANSWER = """The discount was taken off as **cents**, so 10% off a $10 order gave $9.90. It is a percentage now:

```python
def total(items, discount_percent=0):
    subtotal = sum(item["cents"] * item["count"] for item in items)
    return subtotal * (100 - discount_percent) // 100  # rounds down
```

| Order | Discount | Before | After |
|---|--:|--:|--:|
| 2 × $5.00 | 10% | $9.90 | $9.00 |
| 1 × $80.00 | 25% | $79.75 | $60.00 |

- The test in `test_orders.py` passes.
- `refund()` never checks who is asking (`api/orders.py:7`). I left that alone."""
FIX = call("edit_file", **tour.FIX[1])
READ = call("read_file", path="api/orders.py")
TASKS = {
    "api-review": "Review api/orders.py for mistakes in how money is handled",
    "db-review": "Review the schema for missing constraints and indexes",
    "ui-review": "Review how receipts print their prices",
}


def paid(reply, prompt=9000):
    reply = reply if isinstance(reply, Reply) else Reply(calls=reply) if isinstance(reply, list) else Reply(reply)
    reply.usage = {"prompt_tokens": prompt, "completion_tokens": prompt // 20}
    reply.usage["prompt_tokens_details"] = {"cached_tokens": prompt * 2 // 3}
    return reply


def child(name, task):
    return call("spawn_subagent", name=name, task=task)


async def empty(user, server):
    await until(lambda: user.view.lead.context)


async def chat(user, server):
    thought = "The total is computed in one place, so I will start there."
    look = Reply("", [call("grep", pattern="discount"), READ], thought)
    server.script(paid(look), paid([FIX], 11_000), paid(Reply(ANSWER, size=400), 12_000))
    await user.send("Why are discounts too small? Fix it.")
    await user.card()
    await user.press("ctrl+y")
    await user.idle()


async def approval(user, server):
    server.script(paid([READ]), paid(Reply("The percentage is subtracted as if it were cents.", [FIX]), 11_000))
    await user.send("Why are discounts too small? Fix it.")
    await user.card()
    await user.press("tab")


async def team(user, server):
    """One child writes, one needs the user, one is done, and a grandchild is paused."""
    todos = [("Review the API, database and receipts", "in_progress"), ("Fix what is serious", "pending")]
    plan = call("manage_todos", todos=[{"text": text, "status": status} for text, status in todos])
    opening = Reply(
        "Three reviews are under way. I will combine what they find.", [plan, *(child(*each) for each in TASKS.items())]
    )
    nested = held("", calls=[READ, call("grep", pattern="discount"), child("auth-check", "Check who may refund")])
    writing = "The discount is wrong on every order: `total` takes the percentage off as if it were cents, so a ten "
    schema = Reply("Nothing here is constrained. I will see whether the tests notice.", [sh("pytest tests/db -x")])
    answer = "Prices lose their trailing zero: 450 cents prints as `$4.5`.\n\n- Use `:.2f` in `ui/receipt.py:2`."
    parts = {
        TASKS["api-review"]: [paid(nested, 14_000), held(writing * 2, hold_after=1, size=len(writing))],
        "Check who may refund": [auth := paid(held("", calls=[READ]), 4000)],
        TASKS["db-review"]: [paid([call("read_file", path="db/schema.sql")], 8000), paid(schema, 11_000)],
        TASKS["ui-review"]: [paid([call("read_file", path="ui/receipt.py")], 7000), receipts := paid(held(answer))],
    }
    server.respond = cast([paid(opening), paid([WAIT], 12_000)], **parts)
    await user.send("Have subagents review the API, database and receipts.")
    await until(lambda: user.view.lead.state == "waiting")
    nested.hold.set()
    receipts.hold.set()
    await until(lambda: any(request.task == "Check who may refund" for request in server.requests))
    await user.reaches("auth-check", "running")
    await user.press("down", "j", "p")
    await user.reaches("auth-check", "pausing")
    auth.hold.set()
    await user.reaches("auth-check", "paused")
    await user.reaches("ui-review", "done")
    await until(lambda: user.child("api-review").activity == "writing")
    await user.card()
    await user.press("escape", *"and check the migrations too", "ctrl+t", "k")


async def subagent(user, server):
    await team(user, server)
    await user.press("enter", "ctrl+u")


async def overview(user, server):
    await team(user, server)
    await user.press("escape", "ctrl+u", "f2")
    await user.sees("4 subagents  ")


async def crowd(user, server):
    """A hundred children: some done, one failed, one asking, nine at work and the rest queued."""
    task = "Port module {{input}} to the new client"
    mapped = call("map_subagents", task=task, name="port", inputs=[f"m{number}" for number in range(1, 101)])

    def work(request):
        number = int(re.search(r"m(\d+)", request.task)[1])
        if number < 7:
            return paid("Ported, and its tests pass.", 3000)
        if number == 7:
            return Reply(status=400, error="The request was refused")
        if not request.step:
            return paid([sh("pytest tests/m9 -q") if number == 9 else READ], 3000)
        return held("The module opens its own session, which the new client no longer allows.", hold_after=1, size=33)

    server.respond = cast([paid([mapped]), paid([WAIT])], others=work)
    await user.send("Port every module to the new client.")
    await user.card()
    await until(lambda: sum(each.activity == "writing" for each in user.view.subagents()) == 9)
    await until(lambda: user.view.lead.state == "waiting")


async def hundred(user, server):
    await crowd(user, server)
    await user.press("f2")
    await user.sees("For you")


async def copies(user, server):
    """Each state of a private copy. Its record is put into the view, since what a copy needs differs by machine."""
    tasks = {"api-fix": "Make the discount a percentage", "ui-fix": "Print two decimals", "db-fix": "Add an index"}
    answers = [
        "The discount is now a **percentage**, rounded down.",
        "Prices print as `$4.50`.",
        "`user_id` is indexed.",
    ]
    server.respond = cast(
        [paid([child(*each) for each in tasks.items()]), paid([WAIT]), paid("One fix is merged, and two await you.")],
        **{task: [paid(answer)] for task, answer in zip(tasks.values(), answers, strict=True)},
    )
    await user.send("Fix the discount, the receipts and the schema, each in a private copy.")
    await user.sees("two await you")
    await user.idle()
    changed = [
        {"api/orders.py": [1, 1], "test_orders.py": [3, 0]},
        {"ui/receipt.py": [9, 1]},
        {"db/schema.sql": [2, 0]},
    ]
    for name, state, files in zip(tasks, ("merged", "review", "conflict"), changed, strict=True):
        added, removed = map(sum, zip(*files.values(), strict=True))
        record = {"state": state, "files": len(files), "added": added, "removed": removed, "changed": files}
        user.view.apply(FactsChanged(user.child(name).id, {"copy": record | {"checked": None}}))
    user.view.apply(Directed(user.child("api-fix").id, "you", "merged", "2 files"))
    await user.press("down", "g", "j")


async def working(user, server):
    server.script(paid(Reply("I will run the tests.", [call("execute_command", command="echo 3 passed; sleep 60")])))
    await user.send("Run the tests.")
    await user.sees("● Running", "3 passed\n")
    await user.send("Then the linter.")
    await user.sees("queued")


async def goal(user, server):
    server.script(paid(Reply("The discount is mended.")), held("I will look at the failing test.", hold_after=1))
    await user.send("/goal Mend the discount --until echo 3 failed; false --max-cycles 5")
    await until(lambda: user.view.lead.open_entries and len(server.requests) == 2)
    await user.sees("cycle 2 of 5", "I will")


async def failure(user, server):
    server.script(Reply(status=401, error="Incorrect API key provided"))
    await user.send("Hello")
    await user.idle()


def after(first, typed, title):
    async def scene(user, server):
        await first(user, server)
        await user.press("escape") if user.app.focused is user.chat.subagents else None
        await user.press("ctrl+u")
        freeze(user)
        await user.press(*typed)
        await (user.dialog(title) if title[0].isupper() else user.sees(title))

    return scene


def command(first, text, title):
    return after(first, [*text, "enter"], title)


SCENES = {
    "empty": empty,
    "chat": chat,
    "approval": approval,
    "team": team,
    "subagent": subagent,
    "overview": overview,
    "copies": copies,
    "crowd": crowd,
    "hundred": hundred,
    "working": working,
    "goal": goal,
    "failure": failure,
    "costs": command(team, "/cost", "Cost"),
    "diff": command(chat, "/diff", "1 file changed"),
    "help": command(empty, "/help", "Help"),
    "setup": command(empty, "/setup", "Welcome"),
    "approvals": command(empty, "/approvals", "Approvals"),
    "palette": after(empty, ["ctrl+p"], "Commands and actions"),
    "completion": after(empty, "/re", "/resume [search]"),
    "find": after(chat, ["ctrl+f", *"discount"], "find"),
    "confirm": command(team, "/quit", "Quit?"),
    "form": command(empty, "/create", "The agent's name"),
}


def freeze(user):
    """Fix what depends on the clock, or on the length of the scratch folder's name."""
    view = user.view
    user.app.now = lambda: NOW
    for number, agent in enumerate((view.lead, *view.subagents())):
        agent.seconds, agent.working_since, agent.streaming = 48 - 7 * (number % 6), None, None
        agent.heard_at = NOW
        agent.context = agent.context and replace(agent.context, tokens=agent.total.prompt_tokens or 4000)
    ordered = sorted(view.spends, key=lambda spent: (spent.agent, spent.prompt_tokens))
    view.spends[:] = [replace(spent, at=NOW + 13 * number) for number, spent in enumerate(ordered)]
    user.app.notify("")
    user.redraw()


def stage(server, home, project, theme="dusk"):
    for name, text in {**tour.FILES, ".git/HEAD": "ref: refs/heads/main\n"}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    settings = {"model": MODEL, "apiBase": server.url, "theme": theme}
    write_json(home.config_file, settings | {"models": {MODEL: {"contextWindow": 200_000}}})
    os.environ["TZ"] = "UTC"
    time.tzset()
    return chat_app(Target(home, project, Options(max_cost=2)))


async def play(name, pilot, server):
    user = await User(pilot).opened()
    await SCENES[name](user, server)
    await user.caught_up()
    freeze(user)
    await pilot.pause()


def self_contained(svg):
    """Rich's picture fetches a font, and some viewers drop its leading spaces."""
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Menlo, 'DejaVu Sans Mono', Consolas, monospace")
    return svg.replace("font-size: 20px", "font-size: 20.26px").replace("<text ", '<text xml:space="preserve" ')


@contextmanager
def scratch_home():
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        os.environ.update(HOME=str(root), BANDSTAND_HOME=str(root / "home"), OPENAI_API_KEY="none")
        yield root


def save(app, target):
    target.write_text(self_contained(app.export_screenshot(title="bandstand", simplify=True)))


async def photograph(name, theme, target):
    with scratch_home() as root, closing(ScriptedServer()) as server:
        os.environ.update({each.address_variable: f"{server.root}/none" for each in LOCAL_SERVERS.values()})
        app = stage(server, Home.find(), root / "shop", theme)
        async with app.run_test(size=(110, 38 if name == "chat" else 30)) as pilot:
            await play(name, pilot, server)
            save(app, target)


async def photograph_the_tour(folder):
    """Plays it as a person would, at its own pace."""

    async def take(name):
        await pilot.pause(0.3)
        save(app, folder / f"{name}.svg")

    with scratch_home() as root, patch("tempfile.tempdir", str(root)):
        prepared = tour.prepare_tour()
        app = Application(LocalClient(prepared.target, Home.find()), prepared.target, prompt=prepared.prompt)
        async with app.run_test(size=(188, 50)) as pilot:
            user = await User(pilot).opened()
            await user.sees("The lead paused it", "It stands still")
            await until(lambda: (copy := user.child("api-fix").facts.copy) and copy["files"] == 2)
            await take("team")
            await user.card()
            await pilot.resize_terminal(120, 40)
            await user.press("f2")
            await take("overview")
            await user.press("escape")
            while (request := await user.card()).body_kind != "diff":
                await user.press("ctrl+y")
                await until(lambda request=request: request.id not in user.view.requests)
            await take("merge")
            await user.send("/diff receipt-fix")
            await user.sees("test_receipt.py", "2f")
            await pilot.resize_terminal(120, 28)
            await take("review")


if __name__ == "__main__":
    os.environ.pop("NO_COLOR", None)
    asyncio.run(photograph_the_tour(Path(sys.argv[1])))
    shots = [(name, "dusk", name) for name in ("chat", "approval", "costs")]
    for name, theme, stem in shots + [("chat", each, f"theme-{each}") for each in ("daylight", "contrast", "terminal")]:
        asyncio.run(photograph(name, theme, Path(sys.argv[1], f"{stem}.svg")))
