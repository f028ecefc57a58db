"""Reading a mixed CSV file, beside pyarrow's own reader, which checks nothing.

python jobs/benchmarks/reading.py [--megabytes 50] [--repeats 3]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.queries import QueryReader
from knn_dask.tables.files.reading import read_table
from knn_dask.tables.files.table import Table, TableRequest, named_blocks
from knn_dask.tables.schema import Schema


def mixed(rows):
    """Decimals, integers, gaps, categories, a flag and two kinds of date."""
    rng = np.random.default_rng(0)
    seconds = pd.to_timedelta(rng.integers(0, 10**8, rows), unit="s")
    frame = pd.DataFrame({f"x{j}": rng.normal(size=rows).round(4) for j in range(5)})
    return frame.assign(
        gappy=np.where(rng.random(rows) < 0.1, np.nan, rng.gamma(2, 50, rows).round(2)),
        age=rng.integers(18, 90, rows),
        visits=rng.poisson(3, rows),
        colour=rng.choice(["red", "green", "blue", "dark grey"], rows),
        town=rng.choice([f"town {n}" for n in range(500)], rows),
        member=rng.random(rows) < 0.3,
        seen=pd.Timestamp("2021-01-01") + seconds,
        day=(pd.Timestamp("2015-01-01") + seconds).date,
        label=rng.choice(["yes", "no"], rows),
    )


def awkward(rows):
    """Also an identifier, and prices in quotes, which pyarrow leaves as text."""
    cents = np.random.default_rng(1).integers(0, 10**6, rows)
    extra = {"id": [f"C{n:07}" for n in range(rows)], "price": [f"${c / 100:,.2f}" for c in cents]}
    return pd.concat([pd.DataFrame(extra), mixed(rows)], axis=1)


def read_queries(path, schema):
    """What `predict` does before it searches."""
    table = Table(path, ReadOptions())
    reader = QueryReader(
        schema, [column.name for column in schema.columns], [], None, table.options
    )
    for block in named_blocks(table.sources[0], table.first, reader.names):
        reader.read(block)


def least_seconds(work, repeats):
    """The least processor time, and the least time on the clock."""
    times = []
    for _ in range(repeats):
        start = time.process_time(), time.perf_counter()
        work()
        times.append((time.process_time() - start[0], time.perf_counter() - start[1]))
    return np.min(times, axis=0)


def compare(make, path, megabytes, repeats):
    row_bytes = len(make(1000).to_csv(index=False)) / 1000
    if not path.exists():
        make(int(megabytes * 1e6 / row_bytes)).to_csv(path, index=False)
    schema = Schema.fit([Schema.survey(read_labelled(TableRequest(path)).X)])
    readers = {
        "pyarrow.csv to pandas": lambda: pyarrow.csv.read_csv(path).to_pandas(),
        "read_table": lambda: read_table(path),
        "reading for fit": lambda: read_labelled(TableRequest(path)),
        "reading and encoding for predict": lambda: read_queries(path, schema),
    }
    times = {name: least_seconds(work, repeats) for name, work in readers.items()}
    peer = times["pyarrow.csv to pandas"]
    for name, (processor, clock) in times.items():
        print(
            f"| {make.__name__} | {name} | {processor:.2f} | {processor / peer[0]:.1f} "
            f"| {clock:.2f} | {clock / peer[1]:.1f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="Keep the files here between runs.")
    given = parser.parse_args()
    print("| Table | Reader | CPU s | times pyarrow | clock s | times pyarrow |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for make in (mixed, awkward):
            path = (given.folder or Path(scratch)) / f"{make.__name__}-{given.megabytes:g}.csv"
            compare(make, path, given.megabytes, given.repeats)


if __name__ == "__main__":
    main()
