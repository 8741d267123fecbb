"""The review screen: reading what agents changed, and deciding what becomes of it."""
