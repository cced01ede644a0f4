"""Rows of timings, printed as they come."""

from statistics import median


def spread(values, digits=2):
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def heading(title):
    print(f"\n{title}", flush=True)


def row(name, values, unit="s", remark=""):
    figures = spread(values, 2 if unit == "s" else 0)
    print(f"  {name:<44}{figures:>26} {unit:<9}{remark}", flush=True)
    return median(values)
