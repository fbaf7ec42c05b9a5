"""Compares wattflower's speed with stock Flower, pfl-research and a plain PyTorch loop."""

import wattflower

# Every benchmark process imports this package, including those of stock Flower's simulation.
wattflower.quiet()
