"""This rank's rows of the sum of all ranks' products."""
