"""Matplotlib figures. They need no display and do not modify the state of pyplot."""
