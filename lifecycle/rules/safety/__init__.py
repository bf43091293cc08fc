"""The reasons not to act on a node yet, a file for each. The same list is asked before every step that does harm."""
