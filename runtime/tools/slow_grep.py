"""Searches files where ripgrep is missing. It runs as a process of its own, and prints what ripgrep would."""

import json
import os
import re
import sys
from contextlib import suppress

MAX_COLUMNS = 400


def main() -> None:
    source, files = json.load(sys.stdin)
    try:
        pattern = re.compile(source)
    except re.error as error:
        sys.exit(str(error))
    for name in files:
        with suppress(OSError), open(name, "rb") as file:
            if b"\0" in file.peek(8192):
                continue
            for number, line in enumerate(file, 1):
                text = line.decode("utf-8", "backslashreplace").rstrip("\r\n")
                if pattern.search(text):
                    sys.stdout.buffer.write(os.fsencode(name) + f"\0{number}:{text[:MAX_COLUMNS]}\n".encode())


if __name__ == "__main__":
    main()
