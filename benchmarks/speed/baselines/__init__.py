"""Code that runs in the baselines' processes. It imports only `seeds` from wattflower."""
