"""The decision for one node, and what we write on it. What its operation does next belongs in `operation`."""
