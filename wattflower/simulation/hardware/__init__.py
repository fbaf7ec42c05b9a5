"""Descriptions of computing hardware, and their fit to measurements."""
