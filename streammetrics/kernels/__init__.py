"""Numba kernels, the thread pool, and the tables that they fill."""
