"""The first release's path to `Options`."""

from bandstand.runtime.api.options import *  # noqa: F403
