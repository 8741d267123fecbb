"""Commands that go on in the background."""
