"""The first release's path to the view of a conversation."""

from bandstand.runtime.api.view import *  # noqa: F403
