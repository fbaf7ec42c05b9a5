"""`calibrate`: fits a device file to steps that it times on this host, or reads from a table."""
