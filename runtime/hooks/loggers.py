"""The first release's path to `bandstand.runtime.tracing.loggers`."""

from bandstand.runtime.tracing.loggers import *  # noqa: F403
