"""Opening an address in the user's browser, where they have one on this machine."""

import os
import subprocess
import sys
import threading


def open_in_browser(address: str) -> bool:
    """Whether there is a browser to try. With no desktop, Python would start a text browser in our own terminal."""
    on_own_mac = sys.platform == "darwin" and not os.environ.get("SSH_CONNECTION")
    if not (on_own_mac or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))):
        return False
    # In a process of its own, a browser can neither block us nor write on the screen. -I keeps the current folder's
    # modules from being imported.
    nowhere = subprocess.DEVNULL
    words = [sys.executable, "-I", "-m", "webbrowser", address]
    process = subprocess.Popen(words, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
    threading.Thread(target=process.wait, daemon=True).start()
    return True
