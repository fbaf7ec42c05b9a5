"""Running, estimating, resuming and comparing experiments."""
