"""Abilities that a conversation can do without, each whole in one folder. `engine/feature_list.py` names them."""
