"""Checks the promise from outside: by what the sender saw acknowledged, and what Orthanc holds.

python -m benchmarks.faults [TRIAL ...] [--seed N] [--size N]
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.faults.damage import damage
from benchmarks.faults.hospital import FAULTS
from benchmarks.faults.interfaces import MESSAGE_FAULTS, interfaces
from benchmarks.faults.kills import kills
from benchmarks.faults.load import crowd, long_series, two_workers
from benchmarks.faults.outages import cluster_outages, full_disk, pacs_outages
from dicom_node.logs import quieten_libraries

SIZES = {
    kills: 200,
    pacs_outages: 5,
    cluster_outages: 5,
    interfaces: 40,
    full_disk: 10,
    crowd: 500,
    damage: 2000,
    long_series: 3000,
    two_workers: 6,
}


def main():
    trials = {trial.__name__: trial for trial in SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"default: all of {', '.join(trials)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", type=int, help="instead of each trial's own count")
    options, broken = parser.parse_args(), False
    quieten_libraries()
    for trial in [trials[name] for name in options.trials or trials]:
        folder, start = Path(tempfile.mkdtemp(prefix="ldct-faults-")), time.monotonic()
        figures = trial(folder, random.Random(options.seed), options.size or SIZES[trial])
        print(f"{trial.__name__}, in {time.monotonic() - start:.0f} s")
        print(*(f"  {name}: {value}" for name, value in figures.items()), sep="\n", flush=True)
        if any(figures.get(fault) for fault in (*FAULTS, *MESSAGE_FAULTS)):
            broken = True
            print(f"  The promise was broken. The logs and data are in {folder}.")
        else:
            shutil.rmtree(folder)
    return broken


if __name__ == "__main__":
    sys.exit(main())
