"""Any container to flat columns, and values to codes."""
