"""The public path of the updates that a conversation publishes."""

from bandstand.runtime.api.updates import *  # noqa: F403
