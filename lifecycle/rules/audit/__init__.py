"""Turning a change in an object into audit rows, and telling whether a write of ours has happened."""
