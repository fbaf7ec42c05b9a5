"""Base classes and round contexts for strategies and topologies."""
