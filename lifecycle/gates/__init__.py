"""Asking gates, a file for each kind. Each returns what closes it, or nothing, and raises if it cannot be asked."""
