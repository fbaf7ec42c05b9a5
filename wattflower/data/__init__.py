"""Data sets, splits and partitioning."""
