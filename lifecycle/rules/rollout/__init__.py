"""The decision for one group: who gets a slot, in what order, and what its status says."""
