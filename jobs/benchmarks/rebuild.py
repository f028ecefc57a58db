"""Time and peak worker memory of a full rebuild, and the time of a rerun and of `recommend`.

python jobs/benchmarks/rebuild.py CORPUS [--workers 2]
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

COMMAND = str(Path(sys.executable).with_name("knn-dask"))
SMALL_TABLE = Path(__file__).parents[2] / "data" / "samples" / "penguins.csv"


def run(*arguments: object) -> tuple[dict[str, Any], float, int]:
    """A command's JSON, its seconds, and the most bytes that any one worker was seen to hold."""
    command = [COMMAND, *map(str, arguments), "--json", "--quiet"]
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, stdout=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max([peak, *(worker.memory_info().rss for worker in process.children())])
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        if process.returncode:
            sys.exit(f"{' '.join(command)} ended with status {process.returncode}.")
        output.seek(0)
        return json.load(output), seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", help="a folder of tables, or a manifest")
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        command = ["rebuild", given.corpus, "--store", store, "--no-shipped"]
        command += ["--scheduler", "local", "--workers", given.workers]
        summary, full, peak = run(*command)
        _, rerun, _ = run(*command)
    recommend = min(run("recommend", SMALL_TABLE)[1] for _ in range(3))
    print(
        f"Rebuild of {summary['sets']} tables: {full:.1f} s, {peak / 1e6:.0f} MB a worker at most"
    )
    print(f"Unchanged rerun: {rerun:.1f} s ({rerun / full:.1%})")
    print(f"Recommend on {SMALL_TABLE.name}: {recommend:.2f} s")
    for method, score in summary["scores"].items():
        print(f"{method:8} regret {score['regret']:.2f}  PRED(4) {score['pred_4']:.1%}")


if __name__ == "__main__":
    main()
