"""A published import path for the names in `bandstand.runtime.tracing.rollout`."""

from bandstand.runtime.tracing.rollout import *  # noqa: F403
