"""The wire formats of the scripted server. Each module holds one provider's rules, and writes replies as it does."""
