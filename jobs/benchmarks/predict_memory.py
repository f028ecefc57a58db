"""Peak memory of `knn-dask predict` as its input grows.

python jobs/benchmarks/predict_memory.py SCRATCH_FOLDER [--scheduler local]

The inputs are made once in the scratch folder. At the default sizes they take about 5 GB.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from timing import gaussian

from knn_dask import KNNClassifier, save_model

WRITERS = {
    "groups.parquet": pq.write_table,
    "one-group.parquet": lambda table, path: pq.write_table(table, path, row_group_size=len(table)),
    "text.csv": pyarrow.csv.write_csv,
}


def frame(rows, columns, seed):
    return pd.DataFrame(gaussian(rows, columns, seed)[0].round(6)).add_prefix("x")


def input_file(folder, form, rows, columns):
    path = folder / f"{rows}x{columns}-{form}"
    if not path.exists():
        WRITERS[form](pa.table(frame(rows, columns, seed=1)), path)
    return path


def peak_megabytes(arguments):
    """The greatest resident memory of a command and its workers together, sampled every 20 ms."""
    command = [sys.executable, "-c", "from knn_dask.cli.main import main; main()", *arguments]
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.02)
    if process.returncode:
        sys.exit("predict failed")
    return peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the smaller input")
    parser.add_argument("--columns", type=int, default=16)
    parser.add_argument("--training-rows", type=int, default=20_000)
    parser.add_argument("--scheduler", default="threads")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    model, out = given.folder / "model", given.folder / "out"
    X = frame(given.training_rows, given.columns, seed=0)
    estimator = KNNClassifier(10).fit(X, np.digitize(X.sum(axis=1), [-1, 1]))
    estimator.predict(X)  # Compiles the kernels, which would swell the first measurement.
    save_model(estimator, model)

    for form in WRITERS:
        peaks = []
        for rows in (given.rows, 10 * given.rows):
            data = input_file(given.folder, form, rows, given.columns)
            options = ["--out", out, "--scheduler", given.scheduler, "--quiet"]
            peaks.append(peak_megabytes(["predict", model, data, *options]))
        small, large = peaks
        print(f"{form}: {small:.0f} MB, tenfold input {large:.0f} MB, ratio {large / small:.2f}")


if __name__ == "__main__":
    main()
