"""Describing runs, batches, merges and publications to the client."""
