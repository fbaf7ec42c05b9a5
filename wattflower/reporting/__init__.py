"""Rankings, tables, plots and reports of stored runs."""
