"""Accuracy on rows that played no part in choosing k, for each way of choosing it.

    python jobs/benchmarks/choosing_k.py CORPUS

CORPUS is the one behind the shipped meta-model. The first small table of each family is cut into
five outer folds, and the meta-model is trained without that family.
"""

import argparse

import pandas as pd

from knn_dask.engine.dataset import Dataset
from knn_dask.metamodel.model import MetaModel, capped_regrets, load_meta_model
from knn_dask.metamodel.profile import describe
from knn_dask.metamodel.training import family_folds, train
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.rules.weighted import Weighted
from knn_dask.tables.files.corpus import list_corpus
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest
from knn_dask.validation.splits import given_split
from knn_dask.validation.sweep import Sweeper


def choices(model: MetaModel, training: Dataset) -> dict[str, int]:
    described = [describe(training)]
    forest_curve = model.similarity_weights(described)[0] @ capped_regrets(model.sets)
    return {
        "k=5": 5,
        "paper": model.recommend(described, "paper")[0],
        "curve's forest alone": forest_curve[: described[0].max_k].argmin() + 1,
        "curve": model.recommend(described, "curve")[0],
        "leave-one-out sweep": Sweeper().sweep(training, [Weighted()])[0].best_k,
    }


def outer_accuracy(model: MetaModel, dataset: Dataset) -> pd.Series:
    folds = []
    for known, unseen, _ in given_split(dataset, 5).folds:
        (sweep,) = Sweeper(cv=[(known, unseen)]).sweep(dataset, [Weighted()])
        chosen = choices(model, dataset.where(known))
        folds.append({way: sweep.scores["accuracy"][k] for way, k in chosen.items()})
    return 100 * pd.DataFrame(folds).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", help="a folder of tables, or a manifest")
    entries = {entry.name: entry for entry in list_corpus(parser.parse_args().corpus)}
    sets = load_meta_model().sets
    small = [one for one in sets if 100 <= one.rows <= 2500 and one.columns < 200]
    first = {one.family: entries[one.name] for one in reversed(small)}
    tables = []
    for held in family_folds(sets):
        model, _ = train([one for one in sets if one.family not in held])
        for entry in (first[family] for family in sorted(held & first.keys())):
            table = read_labelled(TableRequest(entry.path, entry.target, entry.drop))
            tables.append(outer_accuracy(model, Dataset.from_table(table.X, table.y)))
    scores = pd.DataFrame(tables)
    gain = scores.sub(scores["k=5"], axis=0)
    print(f"{len(scores)} tables, five outer folds")
    summary = {"accuracy": scores.mean(), "gain over k=5": gain.mean(), "std. error": gain.sem()}
    print(pd.DataFrame(summary).round(2))


if __name__ == "__main__":
    with use_scheduler("threads", workers=1):
        main()
