"""Nodes that run virtual machines: their Hypervisor, its evacuation, and what holds Gardener's drain back."""
