import threading

from bandstand.app.file_search import FileIndex
from support.driving import until
from support.server import Reply, call, held


async def test_new_lines_and_readline_keys(chat, server):
    async with chat() as user:
        await user.press(*"one", "shift+enter", *"two\\", "enter", *"three", "ctrl+j", *"x y", "ctrl+w", "backspace")
        await user.press("ctrl+a", *"four ", "ctrl+e", "!", "enter")
        await user.idle()
        assert server.requests[0].last == "one\ntwo\nthree\nfour x!"


async def test_the_queue_shows_and_comes_back(chat, server):
    server.script(held())
    async with chat() as user:
        await user.send("first")
        await until(lambda: server.requests)
        for text in ("second", "third"):
            await user.send(text)
        await user.sees("queued  second", "queued  third")
        await user.press("up")
        await until(lambda: user.draft == "third")
        await user.press("escape")
        await user.sees("Interrupted.")
        await until(lambda: user.draft == "second\n\nthird")


async def test_history_and_the_draft_last(chat):
    async with chat() as user:
        for text in ("alpha one", "beta two"):
            await user.send(text)
        await user.type("unsent")
    async with chat() as user:
        await until(lambda: user.draft == "unsent")
        seen = []
        for key in ("up", "up", "down", "down"):
            await user.press(key)
            seen.append(user.draft)
        assert seen == ["beta two", "alpha one", "beta two", "unsent"]
        await user.press("ctrl+u", "ctrl+r")
        await user.dialog("Earlier messages")
        await user.send("alp")
        await until(lambda: user.draft == "alpha one")


async def test_slash_completion_and_unknown_commands(chat, server):
    async with chat() as user:
        await user.type("/bud")
        await user.sees("/budget [dollars]", "Set the spending cap")
        await user.press("tab", "3", "enter")
        await user.sees("of $3.00")
        await user.send("/reasoning h")
        await user.sees("(high)")
        await user.send("/budgte 4")
        await user.sees('Did you mean "/budget"?')
        assert user.draft == "/budgte 4"
        await user.press("ctrl+c")
        await user.send("/etc/hosts is a path")
        await user.idle()
        assert server.requests[0].last == "/etc/hosts is a path"


async def test_mentions_attach_files_and_lines(chat, server, project, write):
    write(project / "src/orders.py", "".join(f"line {n}\n" for n in range(1, 30)))
    write(project / "my notes.txt", "noted")
    async with chat() as user:
        await user.type("see @sords")
        await user.sees("› src/orders.py")
        await user.press("enter", "backspace", *":10-11, and @notes", "tab", *"not me@example.com", "enter")
        await user.idle()
        sent = server.requests[0].last
        assert '<file path="src/orders.py" lines="10-11">\nline 10\nline 11\n</file>' in sent
        assert '<file path="my notes.txt">\nnoted\n</file>' in sent
        assert "line 10" not in user.text()


def test_file_search_ranks_names_first_among_many():
    index = FileIndex([f"pkg{n % 300}/mod{n}/readme_{n}.py" for n in range(100_000)] + ["docs/README.md", "a/bread.py"])

    def search(query):
        finished = False
        while not finished:
            found, finished = index.search(query)
        return found

    assert search("readme")[0] == "docs/README.md"
    assert search("brea") == ["a/bread.py"]
    assert search("p7m99907r")[0] == "pkg7/mod99907/readme_99907.py"
    assert search("zzz") == []
    assert search("")[:3] == ["a/", "docs/", "pkg0/"]
    assert search("docs") == ["docs/", "docs/README.md"]


async def test_a_command_of_the_users_own_runs_unasked_and_the_agent_sees_it(chat, server, project):
    async with chat() as user:
        await user.send("!echo made > f; echo shown")
        await user.sees("✓ You ran echo made", "shown")
        await user.send("!sleep 60")
        await user.sees("running")
        await user.press("escape")
        await user.sees("interrupted")
        await user.send("what happened?")
        await user.sees("ok")
        assert server.requests[0].says("$ echo made > f; echo shown\nshown")


async def test_ctrl_y_after_a_cut_pastes_and_approves_nothing(chat, server, project):
    server.script(call("execute_command", command="touch m"))
    async with chat() as user:
        await user.send("go")
        await user.card()
        await user.press(*"some words", "ctrl+w", "ctrl+a", "ctrl+y")
        assert (user.draft, len(user.view.requests)) == ("wordssome ", 1)


async def test_ctrl_c_clears_then_interrupts_then_quits(chat, server):
    server.script(Reply("slow", hold=threading.Event()))
    async with chat() as user:
        await user.send("go")
        await user.press(*"draft", "ctrl+c")
        await until(lambda: server.requests)
        assert (user.draft, server.requests[0].closed) == ("", False)
        await user.press("ctrl+c")
        await user.sees("again to quit")
        await until(lambda: server.requests[0].closed)
        await user.press("ctrl+c")
        await until(lambda: user.app.return_code == 0)


async def test_the_keymap_changes_keys_and_their_hints_but_typing_can_never_approve(chat, server, configure):
    configure(keymap={"chat.deny": "f8", "chat.approve": "y", "chat.aprove": "f9"})
    server.script(call("execute_command", command="touch m"), "fine")
    async with chat() as user:
        await user.sees('"chat.approve" cannot use "y"', 'Did you mean "chat.approve"?')
        await user.send("go")
        await user.card()
        await user.sees("ctrl+y approve   f8 deny")
        await user.press("y", "ctrl+n")
        assert (user.draft, len(user.view.requests)) == ("y", 1)
        await user.press("f8")
        await user.sees("denied by you")
