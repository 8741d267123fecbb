from support.driving import until
from support.server import Reply, sh


async def test_a_key_sends_the_running_command_to_the_background(chat, server, project):
    server.script(sh("echo early; until [ -e go ]; do sleep 0.02; done; exit 3"), "Going on.", "It failed.")
    async with chat(approval_policy="high-risk") as user:
        await user.send("build")
        await until(lambda: user.view.lead.entries and user.view.lead.entries[-1].text.startswith("early"))
        await user.sees("f3 to background")
        await user.press("f3")
        await user.sees("Going on.")
        (project / "go").touch()
        await user.sees("It failed.")


async def test_init_and_review_are_commands(chat, server):
    server.respond = lambda request: "Understood."
    async with chat() as user:
        await user.send("/review")
        await user.sees("nothing to review")
        await user.press("ctrl+u")
        await user.send("/init briefly")
        await user.sees("/init briefly", "Understood.")
        assert "Look first" in server.requests[0].last and "Look first" not in user.text()


async def test_cost_shows_the_share_that_the_cache_served(chat, server):
    def served(cached):
        details = {"cached_tokens": cached}
        return Reply("ok", usage={"prompt_tokens": 1000, "completion_tokens": 9, "prompt_tokens_details": details})

    server.script(served(0), served(900))
    async with chat(size=(80, 30)) as user:
        for calls in (1, 2):
            await user.send("go")
            await until(lambda calls=calls: user.view.total.calls == calls)
            await user.idle()
        await user.send("/cost")
        await user.sees("The cache served 45% of the input", " 0% cached", "90% cached  1 call")
