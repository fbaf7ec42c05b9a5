"""Modelled devices, networks and availability, and the cost of work on them."""
