"""The first release's path to `bandstand.runtime.tracing.rollout`."""

from bandstand.runtime.tracing.rollout import *  # noqa: F403
