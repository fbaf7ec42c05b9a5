"""The typed experiment configuration, its overrides and the component registry."""
