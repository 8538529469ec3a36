"""Add up stored states so that each row counts once: find them, choose among them, and merge."""
