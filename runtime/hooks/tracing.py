"""A published import path for the names in `bandstand.runtime.tracing.opentelemetry`."""

from bandstand.runtime.tracing.opentelemetry import *  # noqa: F403
