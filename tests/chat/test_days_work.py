"""A goal is handed to a team, left alone, and found done. It uses the real program, terminal, sandbox and git."""

import json
import subprocess

from bandstand.runtime.base.text import money
from support.copies import edit, isolated, merge
from support.driving import wait_until
from support.sandboxing import needs_sandbox
from support.server import WAIT, cast, held, sh
from support.terminal import BANDSTAND, Terminal

CHECK = "python3 -B -m unittest"
TILL = "def total(prices):\n    return sum(prices[1:])\n"
STOCK = "def left(held, sold):\n    return held + sold\n"
TESTS = """import unittest

from shop import stock, till


class Shop(unittest.TestCase):
    def test_total(self):
        self.assertEqual(till.total([1, 2]), 3)

    def test_left(self):
        self.assertEqual(stock.left(5, 2), 3)
"""


def live():
    return json.loads(subprocess.run([BANDSTAND, "ps", "--json"], capture_output=True, check=True).stdout)


@needs_sandbox
def test_a_detached_team_is_sent_back_by_the_check_and_is_found_finished(server, project, git, write):
    for path, text in {
        "shop/__init__.py": "",
        "shop/till.py": TILL,
        "shop/stock.py": STOCK,
        "test_shop.py": TESTS,
    }.items():
        write(project / path, text)
    git("add", ".")
    git("commit", "-qm", "Open the shop")
    too_early = held("All the tests pass now.")
    server.respond = cast(
        [isolated("till"), WAIT, merge("till"), too_early, isolated("stock"), WAIT, merge("stock"), "Both are mended."],
        till=[edit(str(project / "shop/till.py"), "prices[1:]", "prices"), "Mended."],
        stock=[edit("shop/stock.py", "held + sold", "held - sold"), sh(CHECK), "Mended, and tested."],
    )
    try:
        with Terminal("--approval-policy", "workspace", "--max-cost", "2", "--conversation", "day") as terminal:
            terminal.sees("workspace")
            terminal.send(f"/goal make the tests pass --until {CHECK}\r")
            terminal.until(lambda: (project / "shop/till.py").read_text() != TILL)
            terminal.sees("cycle 1 of 20")
            terminal.send("/detach\r")
            assert terminal.exit_status() == 0
        assert [(each["state"], each["attached"]) for each in live()] == [("working", False)]
        too_early.hold.set()
        wait_until(lambda: not live())
    finally:
        subprocess.run([BANDSTAND, "stop", "--all"], capture_output=True, check=False)

    sent_back = next(request for request in server.requests if request.says("All the tests pass now."))
    assert "FAIL: test_left" in sent_back.last
    assert "FAIL: test_total" not in sent_back.last
    assert subprocess.run(CHECK.split(), capture_output=True, check=False).returncode == 0
    spent = sum(request.prompt_tokens * 2 + request.completion_tokens * 10 for request in server.requests) / 1e6
    assert spent < 2
    with Terminal("attach", "day") as terminal:
        terminal.sees("Goal met after 2 cycles", "Changed 2 files: shop/stock.py, shop/till.py.")
        terminal.sees(f"{money(spent)} of $2.00")
