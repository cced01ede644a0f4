"""Measurements that take too long for the tests. Run each from the repository root, with `python -m`."""
