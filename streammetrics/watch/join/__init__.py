"""The join of `watch`, whose IDs wait on disk."""
