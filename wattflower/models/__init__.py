"""Built-in networks, the flat weight layout and workload profiles."""
