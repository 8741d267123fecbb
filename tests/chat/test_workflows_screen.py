"""`/workflows`."""

from bandstand.runtime.features.workflows.history import History
from support.driving import until
from support.server import call
from support.workflows import save_workflow


async def test_a_workflow_is_picked_trusted_and_run_in_a_conversation_of_its_own(chat, server, home, project):
    server.script("Hello.", call("write_file", path="fixed", content="x"), "Mended.", "Next done.")
    async with chat() as user:
        await user.send("/workflows")
        await user.sees("There are no workflows")
        await user.send("hello")
        await user.sees("Hello.")
        await user.idle()
        before = user.view.status.conversation
        save_workflow("mend", "autoApprove: true\nuntil: test -f fixed\nmaxCostUSD: 3", "Mend it. <!-- quietly -->")
        save_workflow("broken", "maxCostUSD: lots")
        await user.send("/workflows")
        await user.dialog("Workflows")
        await user.sees("not trusted", "Skipped", "$3.00")
        await user.press("enter")
        await user.dialog("The workflow mend")
        await user.sees("quietly", "high-risk")
        await user.press("t")
        await user.dialog("Trust mend")
        await user.press("n")
        await user.back_in_chat()
        assert (user.view.status.conversation, len(server.requests)) == (before, 1)

        await user.send("/workflows mend")
        await user.dialog("The workflow mend")
        await user.press("t")
        await user.dialog("Trust mend")
        await user.press("y")
        await user.sees("Goal met")
        runs = History(home, project, "mend").runs
        await until(lambda: runs()[0].result == "done" and user.view.status.policy == "low-risk")
        assert runs()[0].conversation == user.view.status.conversation != before
        assert (user.view.status.cap, user.view.lead.facts.title) == (3, "Workflow mend")
        save_workflow("next", "maxCostUSD: 5")
        await user.send("/workflows next")
        await user.sees("Next done.")
        assert (user.view.status.cap, user.view.status.policy) == (5, "low-risk")
        await user.idle()
        await user.send("/new")
        await until(lambda: user.view.status.cap is None and not user.view.lead.facts.title)
        await user.send("/workflows broken")
        await user.sees("maxCostUSD: give dollars")
