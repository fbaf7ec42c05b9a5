"""Hand-written forward and backward passes for the CPU."""
