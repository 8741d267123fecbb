"""The first release's path to `bandstand.runtime.tracing.atif`."""

from bandstand.runtime.tracing.atif import *  # noqa: F403
