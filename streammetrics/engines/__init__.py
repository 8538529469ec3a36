"""Adapters for Dask, Spark, torch.distributed, Lightning and Hugging Face's `Trainer`.

Each worker counts its own rows, and only the counts cross the network. Import the module for your
engine: `dask`, `spark`, `torch`, `lightning` or `transformers`. The first four need the extra of
the same name.
"""
