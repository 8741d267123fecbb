"""The tour: the real runtime, tools and screen in a scratch folder, with a script in place of a model."""

import asyncio
import json
import re
import shutil
import tempfile
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bandstand.runtime.api.client import Target
from bandstand.runtime.api.commands.conversations import Tour
from bandstand.runtime.api.options import Options
from bandstand.runtime.base.home import Home
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.messages import text_tokens

PROMPT = "Discounts and receipts are both wrong. Fix each in a private copy, and have the schema reviewed."
PRICE = {"inputCostPerMillion": 3, "outputCostPerMillion": 15, "cacheReadCostPerMillion": 0.3, "contextWindow": 32_000}

FILES = {
    "api/orders.py": '''def total(items, discount_percent=0):
    """The price of an order, in cents."""
    subtotal = sum(item["cents"] * item["count"] for item in items)
    return subtotal - discount_percent


def refund(order, user):
    return order["cents"]
''',
    "db/schema.sql": "CREATE TABLE orders (\n  id INTEGER PRIMARY KEY,\n  user_id INTEGER,\n  cents INTEGER\n);\n",
    "ui/receipt.py": 'def line(name, cents):\n    return f"{name}: ${cents / 100}"\n',
    "test_orders.py": """import unittest

from api.orders import total


class Totals(unittest.TestCase):
    def test_a_discount_is_a_percentage(self):
        self.assertEqual(total([{"cents": 500, "count": 2}], 10), 900)
""",
}


@dataclass
class Step:
    """One reply of the script: its reasoning, its text and its tool calls."""

    text: str = ""
    calls: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    thought: str = ""
    # Seconds between words.
    pace: float = 0.02


def _call(tool: str, /, **arguments: Any) -> tuple[str, dict[str, Any]]:
    return tool, arguments


def _todos(done: int) -> tuple[str, dict[str, Any]]:
    texts = ["Fix the discount and the receipts", "Review and merge the discount", "Run the tests"]
    states = ["done"] * done + ["in_progress"] + ["pending"] * 2
    return _call(
        "manage_todos", todos=[{"text": text, "status": state} for text, state in zip(texts, states, strict=False)]
    )


WAIT = _call("wait_subagents")
TESTS = _call("execute_command", command="python3 -m unittest -q")
FIX = _call(
    "edit_file",
    path="api/orders.py",
    old="subtotal - discount_percent",
    new="subtotal * (100 - discount_percent) // 100",
)
_NEW_TEST = """900)

    def test_part_of_a_cent_is_dropped(self):
        self.assertEqual(total([{"cents": 999, "count": 1}], 10), 899)"""
_RECEIPT_TEST = """import unittest

from ui.receipt import line


class Lines(unittest.TestCase):
    def test_a_price_has_two_decimals_and_commas(self):
        self.assertEqual(line("Desk", 123450), "Desk: $1,234.50")
"""
# Each child's steps, by the start of its task.
CHILDREN = {
    "Make the discount": [
        Step(
            "I will read the order code first, and have the refund path checked separately.",
            [
                _call("read_file", path="api/orders.py"),
                _call("grep", pattern="discount"),
                _call("spawn_subagent", name="auth-check", task="Check who may call refund()."),
            ],
            pace=0.15,
        ),
        Step(
            "`total` subtracts the percentage as if it were cents. I will mend that, and test the rounding.",
            [FIX, _call("edit_file", path="test_orders.py", old="900)", new=_NEW_TEST)],
            pace=0.25,
        ),
        Step("These tests run in my own copy, so your files are not touched.", [TESTS], pace=0.25),
        Step(calls=[WAIT]),
        Step("The discount is now a **percentage**, rounded down. Separately: anyone can refund any order.", pace=0.15),
    ],
    "Check who may call": [
        Step(
            "Looking for every use of `refund`, and for any check of the user before money moves.",
            [_call("grep", pattern="refund|user")],
            pace=0.3,
        ),
        Step("`refund` takes a user and never looks at it, so nothing ties a refund to the order's owner.", pace=0.3),
    ],
    "Make receipts": [
        Step("Reading the receipt code.", [_call("read_file", path="ui/receipt.py")], pace=0.3),
        Step(
            "It divides by 100 and prints the float, so 450 cents comes out as `$4.5`. Who else calls it?",
            [_call("grep", pattern="receipt")],
            pace=0.3,
        ),
        Step(
            "One format gives both two decimals and commas.",
            [
                _call("edit_file", path="ui/receipt.py", old="{cents / 100}", new="{cents / 100:,.2f}"),
                _call("write_file", path="test_receipt.py", content=_RECEIPT_TEST),
            ],
            pace=0.25,
        ),
        Step("Prices now print as `$4.50` and `$1,234.50`. I added `test_receipt.py`.", pace=0.15),
    ],
    "Review db/schema.sql": [
        Step(
            "Reading the schema, with an eye on constraints and indexes.",
            [_call("read_file", path="db/schema.sql")],
            pace=0.35,
        ),
        Step(
            "Nothing here is constrained. I have no private copy, so running the tests needs your say.",
            [_call("post_to_blackboard", text="orders.user_id may be null: db/schema.sql:3"), TESTS],
            pace=0.4,
        ),
        Step("`user_id` and `cents` may be null, and `user_id` has no index.", pace=0.15),
    ],
}
TEAM = ("api-fix", "receipt-fix", "db-review")
OPENING = Step(
    "Three subagents are starting, two of them in private copies. **Try it:** `f2` shows them all. `↓` picks one, "
    "and then `p` pauses it, `x` stops it and `enter` opens it. You can keep typing meanwhile.",
    [
        _todos(0),
        _call("spawn_subagent", name="api-fix", task="Make the discount a percentage.", isolation="worktree"),
        _call("spawn_subagent", name="receipt-fix", task="Make receipts print two decimals.", isolation="worktree"),
    ],
    "The three jobs share no code, so they can be done at the same time.",
)
# How long the lead lets the team work before it pauses one of them.
SECONDS_BEFORE_THE_PAUSE = 5
PAUSE = Step(
    "I left something out of a brief, so I will pause that subagent before it edits anything.",
    [_call("steer_subagent", agentId="receipt-fix", action="pause")],
)
RESUME = Step(
    "It stands still, and spends nothing, until it is resumed. Here is the rest of its brief.",
    [_call("steer_subagent", agentId="receipt-fix", action="resume", message="Put commas in large amounts too.")],
    pace=0.3,
)
YOUR_REVIEW = """

**Your turn:** `receipt-fix` awaits your review. Type `/diff` to read its changes, and press `m` there to merge them."""
ENDING = """

That was the tour. From here, try `/cost`, `/undo`, `/board` or `/theme`, and `ctrl+p` for the rest.
Quit with `ctrl+d`, then run `bandstand` in a project of your own."""


def next_step(messages: list[dict[str, Any]], speed: float = 1.0) -> Step:
    task = next(message["content"] for message in messages if message["role"] == "user")
    replies = [message for message in messages if message["role"] == "assistant"]
    if steps := next((steps for start, steps in CHILDREN.items() if task.startswith(start)), None):
        return steps[min(sum("tool_calls" in reply for reply in replies), len(steps) - 1)]
    if any("That was the tour" in (reply["content"] or "") for reply in replies):
        return Step("This model is only a script, and cannot read what you write. Run `bandstand` for a real one.")
    made = [call["function"]["name"] for reply in replies for call in reply.get("tool_calls", [])]
    heard = "".join(message["content"] for message in messages if message["role"] in ("tool", "user"))
    ended = dict(re.findall(r'"name": "([\w-]+)", "status": "(done|stopped|cut off|failed)"', heard))
    if not made:
        return OPENING
    if "wait_subagents" not in made:
        review = _call("spawn_subagent", name="db-review", task="Review db/schema.sql for risks.")
        return Step(calls=[review, _call("wait_subagents", timeout=SECONDS_BEFORE_THE_PAUSE / speed)])
    if "receipt-fix" not in ended and (steered := made.count("steer_subagent")) < 2:
        return RESUME if steered else PAUSE
    if not ended.keys() >= set(TEAM):
        return Step(calls=[WAIT])
    return _after_the_team(made, heard, ended)


def _after_the_team(made: list[str], heard: str, ended: dict[str, str]) -> Step:
    """The lead reviews and merges one child's work, and leaves the other's to the user."""
    ending = (YOUR_REVIEW if ended["receipt-fix"] == "done" else "") + ENDING
    if ended["api-fix"] != "done":
        return Step(f"`api-fix` did not finish, so I have merged nothing.{ending}", pace=0.01)
    if "merge_subagent" not in made:
        calls = [_todos(1), _call("diff_subagent", agentId="api-fix"), _call("merge_subagent", agentId="api-fix")]
        return Step("Your files are as they were. I will read the discount's fix and merge it, with your say.", calls)
    if "Merged" not in heard:
        return Step(f"The fix was not merged, so nothing changed.{ending}", pace=0.01)
    if "execute_command" not in made:
        return Step(calls=[_todos(2), TESTS])
    if made[-1] != "manage_todos":
        return Step(calls=[_todos(3)])
    verdict = "and the test passes" if "\nOK" in heard else "but the test has not been seen to pass"
    return Step(f"The discount is now a percentage, {verdict}.{ending}", pace=0.01)


class ScriptedLLM(BaseLLM):
    """Streams the script's next step word by word, with made-up usage so that the cost meter moves."""

    speed = 1.0

    async def stream(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> AsyncGenerator[Chunk]:
        step = next_step(messages, self.speed)
        for key, text in (("reasoning_content", step.thought), ("content", step.text)):
            for word in re.findall(r"\s*\S+", text):
                await asyncio.sleep(step.pace / self.speed)
                yield {"choices": [{"delta": {key: word}}]}
        calls = [
            {"index": at, "function": {"name": name, "arguments": json.dumps(values)}}
            for at, (name, values) in enumerate(step.calls)
        ]
        prompt = 3000 + 250 * sum(message["role"] == "assistant" for message in messages)
        usage: dict[str, Any] = {"prompt_tokens": prompt, "completion_tokens": text_tokens(step.text + str(calls))}
        usage["prompt_tokens_details"] = {"cached_tokens": prompt - 400 if prompt > 3000 else 0}
        yield {"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}], "usage": usage}


def scripted_model() -> BaseLLM:
    return ScriptedLLM("tour/scripted", model_settings=PRICE)


_scratch_folders: list[Path] = []


def prepare_tour() -> Tour:
    """Make the tour's project and its home in a new scratch folder."""
    scratch = Path(tempfile.mkdtemp(prefix="bandstand-tour-")).resolve()
    _scratch_folders.append(scratch)
    for name, text in FILES.items():
        path = scratch / "shop" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (scratch / "shop" / ".gitignore").write_text("__pycache__/\n")
    return Tour(Target(Home.at(scratch / "home"), scratch / "shop", Options(max_cost=1.0), is_tour=True), PROMPT)


def remove_scratch_folders() -> None:
    while _scratch_folders:
        shutil.rmtree(_scratch_folders.pop(), ignore_errors=True)
