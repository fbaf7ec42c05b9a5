"""The text, tables and page that present a recommendation."""
