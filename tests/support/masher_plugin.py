"""Runs inside a chat that is being mashed. It takes away whatever would reach beyond the test, or end it."""

import sys

# F12, which the chat does not use, and the sequence with which it is answered.
ASK_TO_CATCH_UP = "\x1b[24~"
CAUGHT_UP = "\x1b]caught up\x07"


def confine(*, may_approve):
    from textual import events

    from bandstand.app import desktop
    from bandstand.app.application import Application
    from bandstand.app.commands import approvals, conversations, leaving, models, pictures

    async def no_command(app, argument):
        pass

    # These take a path or an address, which random text could aim anywhere.
    conversations.export = models.model = models.login = models.setup = no_command
    conversations.keep_going = leaving.keep_going = no_command
    if not may_approve:
        approvals.approvals = no_command
    for method in ("_run_in_shell", "open_url", "action_suspend_process"):
        setattr(Application, method, lambda *arguments: None)
    pictures.picture_from_clipboard = lambda home: None
    desktop._copy_natively = lambda text: True
    desktop.edit_externally = lambda app, text: text
    leave, on_event = Application.leave, Application.on_event

    async def answer_f12(app, event):
        if isinstance(event, events.Key) and event.key == "f12":
            app.write_to_terminal(CAUGHT_UP)
        else:
            await on_event(app, event)

    Application.on_event = answer_f12
    # A key that quits gives status 0, and is ignored. A signal or a crash still ends the chat.
    Application.leave = lambda app, status=0: (status or app._exit_status) and leave(app, status)
    sys.addaudithook(_only_loopback)


def _only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError(f"tests may not look up {arguments[0]}")
    if event == "socket.connect" and arguments[1][0] != "127.0.0.1":
        raise OSError(f"tests may not connect to {arguments[1]}")
