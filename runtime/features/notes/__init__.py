"""Notes that agents, scripts and the user share, in a file or through a service."""
