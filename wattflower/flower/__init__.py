"""Integration with Flower's strategies, Grid and SuperNodes."""
