"""Measured energy of this host."""
