"""The SQL of the screening programme."""
