"""Kinds describe, and one recorder counts. `docs/architecture.md` shows how the parts fit."""
