"""Local training and evaluation on one worker."""
