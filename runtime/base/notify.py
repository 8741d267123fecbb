"""Calling the user through Apprise, which speaks to ntfy, Telegram, Slack, the desktop and many more."""

import logging
import re
from collections.abc import Sequence

from bandstand.runtime.base.secrets import redact


def send_notification(addresses: Sequence[str], title: str, body: str) -> list[str]:
    """Send plain text to each address, and return what went wrong. It blocks, and raises nothing.

    The text leaves the machine, so it must hold nothing that a user, a model or a file wrote.
    """
    problems = (_send_to(address.strip(), redact(title), redact(body)) for address in addresses)
    return [
        f"Nothing was sent to address {number} of the setting notify{_service_of(address)}: {problem}."
        for number, (address, problem) in enumerate(zip(addresses, problems, strict=True), 1)
        if problem
    ]


def _send_to(address: str, title: str, body: str) -> str:
    # An address holds a token, and Apprise would write it to the log.
    its_log = logging.getLogger("apprise")
    its_log.propagate = False
    its_log.handlers = its_log.handlers or [logging.NullHandler()]
    try:
        import apprise

        service = apprise.Apprise()
        if not service.add(address):
            return "Apprise cannot use it. An address looks like ntfy://my-topic"
        if not service.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
            return "the service did not answer, or refused it"
    except Exception as error:  # A fault in one service's plugin must not keep the others from being told.
        return f"Apprise failed with {type(error).__name__}"
    return ""


def _service_of(address: str) -> str:
    scheme = re.match(r"\s*(\w{1,20})://", address)
    return f" ({scheme[1]})" if scheme else ""
