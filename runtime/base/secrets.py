"""Keeping keys out of transcripts, logs and commands."""

import os
import re
from collections.abc import Collection

_SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|PAT)(_|$)", re.IGNORECASE)
# Git reads settings from numbered GIT_CONFIG_KEY_n variables, and fails when one is missing.
_HARMLESS_NAME = re.compile(r"GIT_CONFIG_KEY_\d+")
# Anything shorter is a placeholder such as "dummy", and replacing it would mangle ordinary text.
_SHORTEST_KEY = 12

_known: frozenset[str] = frozenset()


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def remember_secret(value: str | None) -> None:
    global _known
    if value and len(value) >= _SHORTEST_KEY:
        _known |= {value}


def redact(text: str) -> str:
    for secret in _known:
        if secret in text:
            text = text.replace(secret, "[key hidden]")
    return text


def environment_without_secrets(allowed: Collection[str] = ()) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in allowed or _HARMLESS_NAME.fullmatch(name) or not (is_secret_name(name) or value in _known)
    }
