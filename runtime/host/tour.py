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

PROMPT = "Have subagents review the API, the database and the receipts, then fix the worst thing they find."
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
    texts = ["Review the API, database and receipts", "Fix the worst finding", "Run the tests"]
    states = ["done"] * done + ["in_progress"] + ["pending"] * 2
    return _call(
        "manage_todos", todos=[{"text": text, "status": state} for text, state in zip(texts, states, strict=False)]
    )


WAIT = _call("wait_subagents")
TESTS = _call("execute_command", command="python3 -m unittest -q")
CHILDREN = {
    "Review api/orders.py": [
        Step(
            "I will read the order code first, and have the refund path checked separately.",
            [
                _call("read_file", path="api/orders.py"),
                _call("spawn_subagent", name="auth-check", task="Check who may call refund()."),
            ],
            pace=0.2,
        ),
        Step(
            "`total` subtracts the percentage as if it were cents. I will tell the others, and see who depends on it.",
            [
                _call("post_to_blackboard", text="total() treats discount_percent as cents: api/orders.py:4"),
                _call("grep", pattern=r"total\("),
            ],
            pace=0.3,
        ),
        Step(calls=[WAIT]),
        Step("A discount of 10% takes off 10 cents (`api/orders.py:4`), and anyone can refund any order.", pace=0.2),
    ],
    "Check who may call": [
        Step(
            "Looking for every use of `refund`, and for any check of the user before money moves.",
            [_call("grep", pattern="refund|user")],
            pace=0.35,
        ),
        Step("`refund` takes a user and never looks at it, so nothing ties a refund to the order's owner.", pace=0.3),
    ],
    "Review db/schema.sql": [
        Step(
            "Reading the schema, with an eye on constraints and indexes.",
            [_call("read_file", path="db/schema.sql")],
            pace=0.35,
        ),
        Step(
            "Nothing here is constrained. I would like to know whether the tests pass as things stand.",
            [TESTS],
            pace=0.3,
        ),
        Step("`user_id` and `cents` may be null, and `user_id` has no index.", pace=0.25),
    ],
    "Review ui/receipt.py": [
        Step(
            "Reading the receipt code, then checking the board.",
            [_call("read_file", path="ui/receipt.py"), _call("read_blackboard")],
            pace=0.25,
        ),
        Step("Prices lose their trailing zero: 450 cents prints as `$4.5`.", pace=0.35),
    ],
}
OPENING = Step(
    "Three reviews are starting below. **Try it:** press `↓` to pick one, then `p` to pause it, `x` to stop it, or "
    "`enter` to watch it work. You can keep typing meanwhile.",
    [
        _todos(0),
        _call("spawn_subagent", name="api-review", task="Review api/orders.py for bugs."),
        _call("spawn_subagent", name="db-review", task="Review db/schema.sql for risks."),
        _call("spawn_subagent", name="ui-review", task="Review ui/receipt.py for mistakes."),
    ],
    "The three areas share no code, so they can be reviewed at the same time.",
)
FINDINGS = {
    "api-review": "| `api/orders.py:4` | A 10% discount takes off 10 cents | **high** |",
    "db-review": "| `db/schema.sql:3` | `user_id` may be null, and has no index | medium |",
    "ui-review": "| `ui/receipt.py:2` | 450 cents prints as `$4.5` | low |",
}
FIX = _call(
    "edit_file",
    path="api/orders.py",
    old="subtotal - discount_percent",
    new="subtotal * (100 - discount_percent) // 100",
)
ENDING = """

That was the tour. From here, try `/cost`, `/diff`, `/undo`, `/board` or `/theme`, and `ctrl+p` for the rest.
Quit with `ctrl+d`, then run `bandstand` in a project of your own."""


def next_step(messages: list[dict[str, Any]]) -> Step:
    task = next(message["content"] for message in messages if message["role"] == "user")
    replies = [message for message in messages if message["role"] == "assistant"]
    made = [call["function"]["name"] for reply in replies for call in reply.get("tool_calls", [])]
    if steps := next((steps for start, steps in CHILDREN.items() if task.startswith(start)), None):
        return steps[min(sum("tool_calls" in reply for reply in replies), len(steps) - 1)]
    heard = "".join(message["content"] for message in messages if message["role"] in ("tool", "user"))
    ended = dict(re.findall(r'"name": "([\w-]+)", "status": "(done|stopped|cut off|failed)"', heard))
    if not made:
        return OPENING
    if any("That was the tour" in (reply["content"] or "") for reply in replies):
        return Step("This model is only a script, and cannot read what you write. Run `bandstand` for a real one.")
    if not FINDINGS.keys() <= ended.keys():
        return Step(calls=[WAIT])
    if "edit_file" not in made:
        rows = [
            row if ended[name] == "done" else f"| {name} | It was {ended[name]} first | |"
            for name, row in FINDINGS.items()
        ]
        table = "\n".join(["| Where | Finding | Severity |", "|---|---|---|", *rows])
        return Step(
            f"{table}\n\nThe discount is wrong on every order, so I will fix that. It needs your say.", [_todos(1), FIX]
        )
    if "Changed api/orders.py" not in heard:
        return Step("You denied the edit, so nothing changed." + ENDING, pace=0.01)
    if "execute_command" not in made:
        return Step(calls=[_todos(2), TESTS])
    if made[-1] != "manage_todos":
        return Step(calls=[_todos(3)])
    verdict = "and the test passes" if "\nOK" in heard else "but the test has not been seen to pass"
    code = '```python\ntotal([{"cents": 500, "count": 2}], discount_percent=10)  # 900\n```'
    return Step(f"The discount is now a percentage, {verdict}.\n\n{code}{ENDING}", pace=0.01)


class ScriptedLLM(BaseLLM):
    """Streams the script's next step word by word, with made-up usage so that the cost meter moves."""

    speed = 1.0

    async def stream(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> AsyncGenerator[Chunk]:
        step = next_step(messages)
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
