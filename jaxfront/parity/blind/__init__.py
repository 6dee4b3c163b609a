"""The repair that reads group probabilities in place of groups."""
