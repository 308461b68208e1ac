"""The merge queue: from the branches of a batch to one that passes its checks."""
