"""How an operation moves through its plan. What one step waits for belongs in `steps`."""
