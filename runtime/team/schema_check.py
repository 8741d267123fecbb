"""Checking a value against a JSON Schema. It imports nothing of Bandstand's, so that it can run as a process too."""

import json
import sys
from itertools import islice
from typing import Any


def errors_in(value: Any, schema: dict[str, Any]) -> list[tuple[str, str]]:
    """The JSON path and the message of each of the first few errors."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    # An empty registry keeps the validator from fetching schemas over the network.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    return [(error.json_path, error.message) for error in islice(validator.iter_errors(value), 5)]


if __name__ == "__main__":
    import signal

    signal.alarm(60)  # This ends a runaway check even if Bandstand has died and cannot kill it.
    json.dump(errors_in(*json.load(sys.stdin)), sys.stdout)
