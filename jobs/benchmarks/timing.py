"""What the benchmarks share: data, a fair clock and Markdown tables."""

import os
import platform
import time
from pathlib import Path

import numpy as np
import pandas as pd

from knn_dask.neighbors.kernels.vectors import HAS_AVX2, HAS_BYTE_PRODUCTS, HAS_WIDE_REGISTERS
from knn_dask.tables.files.corpus import list_corpus
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest


def gaussian(rows, columns, seed=0, classes=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, np.argsort(np.argsort(X[:, :4].sum(axis=1) + rng.normal(size=rows))) * classes // rows


def corpus_table(data, name):
    """A table of the corpus, shuffled, as its manifest describes it."""
    (entry,) = (e for e in list_corpus(data / "corpus") if e.name == f"uci/{name}.arff")
    table = read_labelled(TableRequest(entry.path, entry.target, entry.drop))
    order = np.random.default_rng(0).permutation(len(table.y))
    return table.X.iloc[order], pd.factorize(table.y)[0][order]


def as_matrix(frame):
    """Min-max scaled numbers and one-hot categories: the same distances, for the peers."""
    numbers = frame.select_dtypes("number")
    numbers = ((numbers - numbers.min()) / (numbers.max() - numbers.min())).fillna(0.0)
    nominal = frame.drop(columns=numbers.columns)
    codes = [
        np.eye(len(c.unique()))[c.factorize(use_na_sentinel=False)[0]] for _, c in nominal.items()
    ]
    return np.ascontiguousarray(
        np.hstack([numbers.to_numpy(float), *(c / np.sqrt(2) for c in codes)])
    )


def race(runners, rounds=5, patience=8.0, clock=time.perf_counter, compiled=None):
    """The least seconds of each runner, and its result.

    Runners take turns, so that a noisy spell hits them alike, until each has had `rounds` turns or
    `patience` seconds. Those in `compiled`, by default all, get a further turn to compile in.
    """
    times, results = {name: [] for name in runners}, {}
    for _ in range(rounds):
        for name, runner in runners.items():
            unfair = 1 if compiled is None or name in compiled else 0
            if sum(times[name][unfair:]) < patience:
                start = clock()
                results[name] = runner()
                times[name].append(clock() - start)
    return {name: min(spent) for name, spent in times.items()}, results


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    vectors = "AVX-512" if HAS_WIDE_REGISTERS else "AVX2" if HAS_AVX2 else "no AVX2"
    wide = f"compiled for {vectors}{' with VNNI' if HAS_BYTE_PRODUCTS else ''}"
    return f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores, {wide}"
