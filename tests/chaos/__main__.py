"""The fault campaign: `python -m tests.chaos --faults 1000 --seed 1`. It needs Linux."""

import argparse
import itertools
import os
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait

from tests.chaos.campaign import play_round

ROUNDS_PER_CORE = 2
"""A round often waits, for the disk or for its user's next look."""


def rounds(options, enough):
    """Each round's outcome as it ends. No round starts once there are `enough()` faults."""
    seeds = itertools.count(options.seed)
    with ProcessPoolExecutor(options.jobs) as pool:
        playing = {pool.submit(play_round, next(seeds)) for _ in range(options.jobs)}
        while playing:
            ended, playing = wait(playing, return_when=FIRST_COMPLETED)
            for each in ended:
                yield each.result()
                if not enough():
                    playing.add(pool.submit(play_round, next(seeds)))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="play rounds until this many have struck")
    parser.add_argument("--seed", type=int, default=1, help="of the first round; each next one adds 1")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=int, default=ROUNDS_PER_CORE * cores, help="rounds at a time")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("give at least one job")
    faults, failed, played, began = Counter(), [], 0, time.monotonic()
    for seed, struck, violations in rounds(options, lambda: faults.total() >= options.faults):
        faults.update(struck)
        played += 1
        print(
            f"Seed {seed}: {struck.total()} faults; so far {dict(faults)}", *violations, sep="\n", flush=True
        )
        if violations:
            failed.append(seed)
    minutes = (time.monotonic() - began) / 60
    print(
        f"{faults.total()} faults in {played} rounds and {minutes:.0f} min. Failed seeds: {failed or 'none'}."
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
