"""All that a front end needs: commands, updates, the view that is folded from them, and the client."""
