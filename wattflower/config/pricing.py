"""The keys that describe the simulated world. They price a run, and are not choices to rank."""

#: `energy.idle` is the only other pricing key.
PRICING_TABLES = ("network", "device", "core", "cloud", "carbon")


def is_pricing_key(key: str) -> bool:
    return key.partition(".")[0] in PRICING_TABLES or key == "energy.idle"
