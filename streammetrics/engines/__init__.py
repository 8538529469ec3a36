"""Accumulators on Dask, Spark and torch.distributed. Only states cross the network."""
