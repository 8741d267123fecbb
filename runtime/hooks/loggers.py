"""A published import path for the names in `bandstand.runtime.tracing.loggers`."""

from bandstand.runtime.tracing.loggers import *  # noqa: F403
