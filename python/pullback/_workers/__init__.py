"""Evaluates models in other processes, here or on a cluster.

`dispatch` runs in the caller's process and `task` in the workers. `processes` is the executor
behind `workers=N`, and `cluster` that for a Dask client.
"""
