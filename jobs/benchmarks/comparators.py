"""Time the two evolutionary rules against `fuzzy-keller` with a swept k, on 10,000 rows.

Times are CPU seconds on one thread, the least of some rounds in which the rules take turns.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

from jobs.benchmarks.timing import corpus_table, gaussian, hardware, heading, row
from knn_dask import RuleClassifier
from knn_dask.parallel.scheduler import use_scheduler

ROWS = 10_000
ROUNDS = 2
GIVEN_K = 5
PEER = ("fuzzy-keller", "auto")
TIMED = [(rule, k) for rule in ("fuzzy-genetic", "interval-evolved") for k in ("auto", GIVEN_K)]


def cpu_seconds(rule: str, k: int | str, X: Any, y: Any) -> float:
    start = time.process_time()
    RuleClassifier(rule, k).fit(X, y)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/")
    arguments = parser.parse_args()
    tables = {
        "Gaussian": partial(gaussian, ROWS, 8),
        **{name: partial(corpus_table, arguments.data, name) for name in ("magic", "letter")},
    }
    names = [f"`{rule}`, k {'swept' if k == 'auto' else f'= {k}'}" for rule, k in [PEER, *TIMED]]
    heading(f"Seconds to fit {ROWS:,} rows ({hardware()})", "Table", "Columns", "Classes", *names)
    with use_scheduler(workers=1):
        for name, load in tables.items():
            X, y = (part[:ROWS] for part in load())
            rounds = [[cpu_seconds(*one, X, y) for one in [PEER, *TIMED]] for _ in range(ROUNDS)]
            peer, *timed = map(min, zip(*rounds, strict=True))
            cells = [f"{seconds:.2f} ({seconds / peer:.1f}x)" for seconds in timed]
            row(name, X.shape[1], len(set(y)), f"{peer:.2f}", *cells)


if __name__ == "__main__":
    main()
