"""The fault campaign: `python -m tests.chaos --faults 1000 --seed 1`. It needs Linux."""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.campaign import Round

CRASHES_PER_ROUND = 25


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="play rounds until this many have struck")
    parser.add_argument("--seed", type=int, default=1, help="of the first round; each next one adds 1")
    options = parser.parse_args()
    faults, failed, began = Counter(), [], time.monotonic()
    for seed in itertools.count(options.seed):
        folder = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-")).resolve()
        played = Round(folder, seed, CRASHES_PER_ROUND).play()
        faults += played.faults
        print(f"Seed {seed}: {played.faults.total()} faults; so far {dict(faults)}", flush=True)
        if played.violations:
            failed.append(seed)
            print(*played.violations, f"Its Home and log are kept in {folder}", sep="\n", flush=True)
        else:
            shutil.rmtree(folder)
        if faults.total() >= options.faults:
            break
    rounds, minutes = seed - options.seed + 1, (time.monotonic() - began) / 60
    print(
        f"{faults.total()} faults in {rounds} rounds and {minutes:.0f} min. Failed seeds: {failed or 'none'}."
    )
    return 1 if failed else 0


sys.exit(main())
