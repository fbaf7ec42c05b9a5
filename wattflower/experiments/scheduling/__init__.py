"""Scheduling runs and trials on this host or on a Ray cluster."""
