"""Pure NumPy functions of counts."""
