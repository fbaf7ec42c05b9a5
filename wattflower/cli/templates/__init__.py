"""The plugin templates of `wattflower new`."""
