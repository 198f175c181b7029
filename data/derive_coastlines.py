"""Derive the maps' coastlines and borders from world-atlas 2.0.2, a TopoJSON edition of Natural Earth 4.1.0.

npm pack world-atlas@2.0.2
python data/derive_coastlines.py world-atlas-2.0.2.tgz
"""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np

LINES = Path(__file__).parent.parent / "stforecast" / "reports" / "coastlines.npz"


def main(archive: str) -> None:
    with tarfile.open(archive) as package:
        content = package.extractfile("package/countries-10m.json")
        assert content
        topology = json.load(content)
    # An arc is a shore or a border, once. Its points lie on a lattice, whose small steps compress well.
    arcs = [np.cumsum(arc, axis=0) for arc in topology["arcs"]]
    steps = np.diff(np.concatenate(arcs), axis=0, prepend=0).T.astype("<i4", order="C")
    planes = steps.view(np.uint8).reshape(2, -1, 4).transpose(0, 2, 1).copy()  # like bytes together
    np.savez_compressed(LINES, steps=planes, lengths=list(map(len, arcs)), **topology["transform"])


if __name__ == "__main__":
    main(sys.argv[1])
