"""Process-level services: memory limits, telemetry defaults and progress display."""
