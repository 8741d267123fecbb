"""Private copies: working in them, reviewing them and merging them."""
