"""Sends any number of rows to each rank."""
