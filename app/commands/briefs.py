"""Commands that the runtime turns into a brief for the lead."""

from bandstand.app.chat_app import ChatApp


async def init(app: ChatApp, wishes: str) -> None:
    _send_to_lead(app, f"/init {wishes}")


async def review(app: ChatApp, subject: str) -> None:
    _send_to_lead(app, f"/review {subject}")


def _send_to_lead(app: ChatApp, text: str) -> None:
    app.chat.view_agent(app.view.lead)
    app.chat.send(text.strip())
