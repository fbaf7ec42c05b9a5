"""Interchangeable implementations of local training."""
