"""All ranks' rows, stacked, times this rank's weight."""
