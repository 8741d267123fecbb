"""A published import path for the names in `bandstand.runtime.tracing.atif`."""

from bandstand.runtime.tracing.atif import *  # noqa: F403
