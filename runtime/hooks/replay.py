"""A published import path for the names in `bandstand.runtime.tracing.replay`."""

from bandstand.runtime.tracing.replay import *  # noqa: F403
