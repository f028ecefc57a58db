"""Slow, plainly right versions of the comparators. Nothing here imports the package.

Each takes the training rows and k, and returns a function from a query to its probabilities.
"""

import math
from itertools import combinations, count

import numpy as np

from tests.naive import TIE, distances, inverse, normalised
from tests.naive import shares as shares_of_k


def shares(d, k):
    """With k cut to the rows available. A row at an infinite distance is not available."""
    available = np.isfinite(d)
    found = np.zeros(len(d))
    found[available] = shares_of_k(d[available], min(k, available.sum()))
    return found


def to_others(X, row):
    d = distances(X, X[row])
    d[row] = np.inf
    return d


def crisp(y):
    return np.eye(y.max() + 1)[y]


def winner(votes, d, y, k):
    """A tie goes to the class with the nearest row, then to the first."""
    tied = np.flatnonzero(votes >= votes.max() * (1 - 1e-12))
    nearest = np.array([d[(y == c) & (shares(d, k) > 0)].min(initial=np.inf) for c in tied])
    return tied[np.argmax(nearest <= nearest.min() * (1 + TIE))]


def keller(X, labels, r):
    """`labels` are crisp memberships."""
    near = [normalised(shares(to_others(X, j), r) @ labels) for j in range(len(X))]
    return 0.51 * labels + 0.49 * np.array(near)


def fuzzy_votes(d, k, u):
    return (shares(d, k) * inverse(d, 2)) @ u


def fuzzy_rule(X, k, u):
    return lambda q: normalised(fuzzy_votes(distances(X, q), k, u))


def wrong_rows(X, y, k, u):
    lists = [to_others(X, j) for j in range(len(X))]
    return np.array([winner(fuzzy_votes(d, k, u), d, y, k) for d in lists]) != y


def evidential(X, y, k, pair_distance="mean", alpha=0.95, beta=1):
    gamma = []
    for c in range(y.max() + 1):
        pairs = [math.dist(a, b) for a, b in combinations(X[y == c], 2)]
        total = sum(pairs) if pair_distance == "sum" else sum(pairs) / max(len(pairs), 1)
        gamma.append(total**-beta if total else 1)

    def predict(q):
        d = distances(X, q)
        doubt = (1 - alpha * np.exp(-np.array(gamma)[y] * d**beta)) ** -shares(d, k)
        e = np.array([doubt[y == c].prod() - 1 for c in range(len(gamma))])
        return (e + 1 / len(e)) / (1 + e.sum())

    return predict


def intuitionistic(X, y, k):
    u = keller(X, crisp(y), 5).round(12)
    v = np.where(u >= 0.6, u, np.where(u < 0.3, u - 1, 0))
    return lambda q: normalised((1 + shares(distances(X, q), k) @ v / k) / 2)


def fuzzy_edited(X, y, k, k_init=None, k_edit=None):
    u = keller(X, crisp(y), k_init or k)
    kept = ~wrong_rows(X, y, k_edit or k, u)
    return fuzzy_rule(X[kept], k, u[kept]) if kept.any() else fuzzy_rule(X, k, u)


def interval_type2(X, y, k):
    return fuzzy_rule(X, k, np.mean([keller(X, crisp(y), r) for r in (1, 3, 5, 7, 9)], axis=0))


def fuzzy_pruned(X, y, k):
    members = np.zeros(len(y), bool)
    for x, label in zip(X, y, strict=True):
        members |= shares(np.where(y == label, np.inf, distances(X, x)), k) > 0
    u = crisp(y)
    u[members] = keller(X[members], crisp(y)[members], k)
    members |= wrong_rows(X, y, k, u)
    kept = list({(*X[j], y[j]): j for j in np.flatnonzero(members)}.values())
    return fuzzy_rule(X[kept], k, keller(X[kept], crisp(y)[kept], k))


def interval_votes(d, k, u, m):
    """`u` holds the least memberships, and `m` the two fuzzifiers."""
    s = shares(d, k)
    if d.min() == 0:
        return (s * (d == 0)) @ u
    logs = np.min([-2 / (one - 1) * np.log(d[s > 0]) for one in m], axis=0)
    return (s[s > 0] * np.exp(logs - logs.max())) @ u[s > 0]


def searched(X, y, k, search):
    """`search` is given the score of a setting, and returns a setting: sizes in use, and m."""
    by_size = np.array([keller(X, crisp(y), r) for r in range(1, 33)])
    lists = [to_others(X, j) for j in range(len(X))]

    def hits(sizes, m):
        u = by_size[sizes].min(axis=0)
        return np.sum([winner(interval_votes(d, k, u, m), d, y, k) for d in lists] == y)

    sizes, m = search(hits)
    return lambda q: normalised(interval_votes(distances(X, q), k, by_size[sizes].min(axis=0), m))


def cluster_k(X, y, k, clusters=5):
    def predict(q):
        d = distances(X, q)
        s, rounded = shares(d, k * clusters), d.round(9)
        levels = np.unique(rounded[s > 0])

        def cost(cuts):
            run = np.searchsorted(cuts, rounded, "right")
            parts = [(d[run == i], s[run == i]) for i in range(clusters)]
            return sum(w @ (x - np.average(x, weights=w)) ** 2 for x, w in parts)

        first = rounded == levels[0]
        if len(levels) > clusters:
            splits = list(combinations(levels[1:], clusters - 1))
            costs = np.array([cost(cuts) for cuts in splits])
            best = splits[np.argmax(costs <= costs.min() + 1e-9 * np.ptp(levels) ** 2)]
            first = rounded < min(best, default=np.inf)
        return normalised((s * first) @ crisp(y))

    return predict


def local_k(X, y, k):
    size = math.ceil(math.sqrt(len(y)))
    lists = [to_others(X, j) for j in range(len(X))]
    h = [[winner(shares(d, r) @ crisp(y), d, y, r) for d in lists] == y for r in range(1, size + 1)]

    def predict(q):
        d = distances(X, q)
        merit = np.array(h) @ shares(d, size)
        return normalised(shares(d, np.argmax(merit >= merit.max() * (1 - 1e-12)) + 1) @ crisp(y))

    return predict


def natural(X, y, k):
    lists = np.array([to_others(X, j) for j in range(len(X))])
    unlisted = [len(y)]
    for length in count(1):
        unlisted.append(np.sum(sum(shares(d, length) for d in lists) == 0))
        if unlisted[-1] in (0, unlisted[-2]):
            break

    def predict(q):
        d = distances(X, q)
        # The query's share in each row's list, had it been a row itself.
        welcome = [shares(np.append(own, d[j]), length)[-1] for j, own in enumerate(lists)]
        s = shares(d, length)
        return normalised((s * welcome if (s * welcome).any() else s) @ crisp(y))

    return predict
