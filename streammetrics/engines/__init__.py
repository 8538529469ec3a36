"""Accumulators on Dask, Spark, torch.distributed and trainers. Only states cross the network."""
