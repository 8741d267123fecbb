"""The installed version. Looking it up takes a while, so import this module only where it is needed."""

from importlib.metadata import PackageNotFoundError, version

try:
    __version__ = version("bandstand")
except PackageNotFoundError:
    __version__ = "unknown"
