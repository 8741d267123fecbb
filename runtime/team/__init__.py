"""Agents as a tree: slots, pausing and steering, the blackboard, and the delegation tools."""
