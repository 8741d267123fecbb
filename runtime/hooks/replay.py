"""The first release's path to `bandstand.runtime.tracing.replay`."""

from bandstand.runtime.tracing.replay import *  # noqa: F403
