"""Shapley values from their definition. It imports nothing from the package."""

from itertools import permutations

import numpy as np


def shapley_values(function, query, background, weights):
    """The mean, over all orders of the columns, of what each adds to the weighted mean answer."""
    worths = {}

    def worth(columns):
        if columns not in worths:
            mixed = background.copy()
            mixed[:, list(columns)] = query[list(columns)]
            worths[columns] = weights @ function(mixed)
        return worths[columns]

    values = np.zeros(len(query))
    orders = list(permutations(range(len(query))))
    for order in orders:
        for step, column in enumerate(order):
            values[column] += worth(frozenset(order[: step + 1])) - worth(frozenset(order[:step]))
    return values / len(orders)
