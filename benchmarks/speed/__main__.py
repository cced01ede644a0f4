"""Times the node beside its peers. Each figure is a median, with the least and the greatest.

python -m benchmarks.speed DATA [PART ...] [--rounds N] [--peer-rounds N]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed.administration import administration
from benchmarks.speed.programme import programme
from benchmarks.speed.reading import reading
from benchmarks.speed.receiving import receiving
from benchmarks.speed.reporting import reporting
from benchmarks.speed.stages import stages
from dicom_node.logs import quieten_libraries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="a data folder, with whole scans in scans/")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="reporting, receiving, reading, administration, programme or stages"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-rounds", type=int, default=2, help="of MONAI's network, at minutes each")
    options = parser.parse_args()
    quieten_libraries()
    parts = {
        "receiving": receiving,
        "reporting": partial(reporting, peer_rounds=options.peer_rounds),
        "reading": reading,
        "administration": administration,
        "programme": programme,
        "stages": stages,
    }
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory(prefix="ldct-speed-") as folder:
            parts[name](options.data.resolve() / "scans", Path(folder), options.rounds)


if __name__ == "__main__":
    main()
