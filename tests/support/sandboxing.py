"""What the tests of the sandbox share."""

import os

import pytest

from bandstand.runtime.workspace.sandbox import why_no_sandbox

needs_sandbox = pytest.mark.skipif(bool(why_no_sandbox()) and not os.environ.get("CI"), reason=why_no_sandbox())
