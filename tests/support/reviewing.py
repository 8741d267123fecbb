"""A small project, and subagents that change it, for the tests of the review screen."""

from bandstand.app.screens.review.screen import ReviewScreen
from support.driving import until
from support.server import WAIT, call, cast

ORDERS = '''"""Orders, and what they cost."""

TAX_PERCENT = 20


def subtotal(items):
    return sum(item["cents"] * item["count"] for item in items)


def describe(order):
    names = [item["name"] for item in order["items"]]
    return ", ".join(names)


def total(items, discount=0):
    return subtotal(items) - discount
'''
TAXED = ORDERS.replace("TAX_PERCENT = 20", "TAX_PERCENT = 21")
DISCOUNTED = ORDERS.replace("subtotal(items) - discount", "subtotal(items) * (100 - discount) // 100")
BOTH = DISCOUNTED.replace("TAX_PERCENT = 20", "TAX_PERCENT = 21")


def put(path, content):
    return call("write_file", path=path, content=content)


def edit(path, old, new):
    return call("edit_file", path=path, old=old, new=new)


def apart(name, task=None):
    return call("spawn_subagent", name=name, task=task or name, isolation="worktree")


async def team_has_worked(user, server, *, start=apart, **children):
    """Each child plays its list of replies, and the lead waits for them all."""
    server.respond = cast([[start(name) for name in children], WAIT, "All done."], **children)
    await user.send("go")
    await user.sees("All done.")
    await user.idle()


async def reviewing(user, name=""):
    await user.send(f"/diff {name}")
    await back_in_review(user)
    return user.app.screen


async def back_in_review(user):
    await until(lambda: isinstance(user.app.screen, ReviewScreen) and user.app.screen.diff.size.width)


async def answer(user, title, key="y"):
    await user.dialog(title)
    await user.press(key)


def cursor_line(user):
    return next((line for line in user.lines() if "▶" in line), "")
