"""Searches files where ripgrep is missing. It runs as a process of its own, and prints places as ripgrep would."""

import json
import os
import re
import sys
from contextlib import suppress


def main() -> None:
    source, ignore_case, first_only, files = json.load(sys.stdin)
    try:
        pattern = re.compile(source, re.IGNORECASE if ignore_case else 0)
    except re.error as error:
        sys.exit(str(error))
    for name in files:
        with suppress(OSError), open(name, "rb") as file:
            if b"\0" in file.peek(8192):
                continue
            for number, line in enumerate(file, 1):
                text = line.decode("utf-8", "surrogateescape").rstrip("\r\n")
                if match := pattern.search(text.removeprefix("\ufeff")):
                    column = len(match.string[: match.start()].encode("utf-8", "surrogateescape")) + 1
                    sys.stdout.buffer.write(os.fsencode(name) + f"\0{number}:{column}:\n".encode())
                    if first_only:
                        break


if __name__ == "__main__":
    main()
