"""A reader for each file format, and the detection of splits and column roles."""
