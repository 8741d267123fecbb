"""The inside of a Conversation: it joins the tree, the budget, the gate and the store. Not a public interface."""
