"""Worker pools, in this process or on Ray."""
