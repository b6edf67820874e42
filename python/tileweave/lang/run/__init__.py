"""Compiles, launches, simulates and exports a traced kernel."""
