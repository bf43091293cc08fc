"""The reasons to act on a node, a file for each. A reason not to act yet belongs in `safety`."""
