"""Engines, which turn a strategy's plans into priced and executed rounds."""
