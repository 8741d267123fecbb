"""The first release's path to `bandstand.runtime.tracing.opentelemetry`."""

from bandstand.runtime.tracing.opentelemetry import *  # noqa: F403
