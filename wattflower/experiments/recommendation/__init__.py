"""`recommend`: tunes each candidate strategy, and confirms its best settings on fresh seeds."""
