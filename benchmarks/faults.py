"""Count what an API sees of 1,000 intents while clients, connections, replicas and Redis fail.

python -m benchmarks.faults [--intents 1000] [--seed 1]
"""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import closing, nullcontext
from pathlib import Path

from tests.harness.faults import storm
from tests.harness.redis import RedisServer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--intents", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    broken = 0
    for store in ("redis", "sqlite"):
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(RedisServer(Path(folder), aof=True)) if store == "redis" else nullcontext() as redis,
        ):
            tally = storm(Path(folder), redis, intents=options.intents, seed=options.seed)
        print(f"{store}: repeated {tally.repeated}, reported ok but not made {tally.lost}")
        print(f"  writes {tally.writes.total()}, clients were told {dict(Counter(tally.endings.values()))}")
        print(f"  faults {dict(tally.faults)}", flush=True)
        broken += len(tally.repeated) + len(tally.lost)
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
