"""Mobility and contact traces."""
