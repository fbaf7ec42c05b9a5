"""Run it from the checkout with: flwr run examples/own-app --stream"""

import wattflower

# Optional: disable telemetry, non-loopback listeners and per-run dependency installation.
wattflower.quiet()
