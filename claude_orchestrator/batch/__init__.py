"""Many runs: resumable batches, on this machine or on a Dask cluster."""
