"""Slow, plainly right versions to compare with. Nothing here imports the package."""

import math

import numpy as np
from scipy.optimize import linprog

TIE = 1e-10


def distances(X, q, metric="euclidean", nominal=0):
    """From q to every row, in float64 differences. The last `nominal` columns are categories."""
    numeric = X.shape[1] - nominal
    if metric == "cosine":
        lengths = np.linalg.norm(X, axis=1) * np.linalg.norm(q)
        return 1 - np.divide(X @ q, lengths, out=np.zeros(len(X)), where=lengths > 0)
    gaps = np.abs(X - q)
    gaps[:, numeric:] = gaps[:, numeric:] > 0
    return gaps.sum(axis=1) if metric == "manhattan" else np.array([math.hypot(*g) for g in gaps])


def shares(d, k):
    """Each row's share of a vote: rows tied with the k-th divide the places that are left."""
    r = np.sort(d)[k - 1]
    tied = np.abs(d - r) <= TIE * r
    nearer = (d < r) & ~tied
    return nearer + tied * (k - nearer.sum()) / tied.sum()


def inverse(d, power):
    return (d == 0) * 1.0 if (d == 0).any() else d**-power


def weights(d, k, name):
    first, kth = d.min(), np.sort(d)[k - 1]
    if name == "hassanat":
        places = np.zeros(len(d))
        places[:k] = [(math.ceil(k / 2) - i // 2) / math.log2(1 + i) for i in range(1, k + 1)]
        return np.array([places[np.abs(np.sort(d) - x) <= TIE * x].mean() for x in d])
    if name == "distance":
        return shares(d, k) * inverse(d, 1)
    if name == "uniform" or kth - first <= TIE * kth:
        return shares(d, k)
    line = np.maximum(kth - d, 0) / (kth - first)
    return shares(d, k) * (line if name == "dudani" else line * (kth + first) / (kth + d))


def normalised(votes):
    return votes / votes.sum()


def weighted(X, y, q, k, name, metric="euclidean", nominal=0):
    return normalised(np.bincount(y, weights(distances(X, q, metric, nominal), k, name)))


def memberships(X, y, init, k_init):
    crisp = np.eye(y.max() + 1)[y]
    if init == "crisp":
        return crisp
    near = []
    for j, x in enumerate(X):
        d = distances(X, x)
        d[j] = 1e300
        near.append(shares(d, k_init) @ crisp / k_init)
    return 0.51 * crisp + 0.49 * np.array(near)


def in_hull(points, q):
    """By a linear programme: are there convex weights that give q?"""
    equalities = np.vstack([(points - q).T, np.ones(len(points))])
    target = np.append(np.zeros(len(q)), 1.0)
    return linprog(np.zeros(len(points)), A_eq=equalities, b_eq=target).status == 0


def least_angle(points, x, q):
    sides = [s - x for s in points if (s != x).any()]
    cosines = [side @ (q - x) / np.linalg.norm(side) / np.linalg.norm(q - x) for side in sides]
    return math.acos(min(max(*cosines, -1), 1)) if sides else math.pi / 2


def fuzzy(X, y, q, k, init="crisp", k_init=3, p=2, geometric=False, conditional=True):
    u, d = memberships(X, y, init, k_init), distances(X, q)
    weight = shares(d, k) * inverse(d, p)
    votes = np.zeros(u.shape[1])
    for c in range(len(votes)):
        plain = not geometric or d.min() == 0 or (conditional and in_hull(X[y == c], q))
        for j in np.flatnonzero(weight):
            angle = 0 if plain else least_angle(X[y == c], X[j], q)
            votes[c] += weight[j] * u[j, c] * (1 + angle) ** -p
    return normalised(votes)


def triple(X, y, x, delta, m=2):
    """T for each class, then I and F."""
    centres = np.array([X[y == c].mean(axis=0) for c in range(y.max() + 1)])
    d = distances(centres, x)
    middle = centres[np.argsort(d.round(9), kind="stable")[:2]].mean(axis=0)
    return normalised(inverse(np.array([*d, np.linalg.norm(x - middle), delta]), 2 / (m - 1)))


def neutrosophic(X, y, query, k, label_weight, delta, m=2, q=2):
    d, crisp = distances(X, query), np.eye(y.max() + 1)[y]
    truth = np.array([triple(X, y, x, delta, m)[:-2] for x in X])
    memberships = label_weight * crisp + (1 - label_weight) * truth
    return normalised((shares(d, k) * inverse(d, 2 / (q - 1))) @ memberships)


def complexity(X, y, row, k):
    d, same = np.delete(distances(X, X[row]), row), np.delete(y == y[row], row)
    near = d[shares(d, k) > 0]
    return 1 - np.mean([same[d <= x * (1 + TIE)].mean() for x in near])


def scaled(X, queries, scale):
    """Training rows and queries, filled with the training median and scaled."""
    median = np.nanmedian(X, axis=0)
    X, both = np.where(np.isnan(X), median, X), np.vstack([X, queries])
    both = np.where(np.isnan(both), median, both)
    varies = np.ptp(X, axis=0) > 0
    X, both = X[:, varies], both[:, varies]
    if scale == "minmax":
        both = (both - X.min(axis=0)) / np.ptp(X, axis=0)
    elif scale == "standard":
        both = (both - X.mean(axis=0)) / X.std(axis=0)
    elif scale == "rank":
        both = np.array([(np.mean(x > X, axis=0) + np.mean(x >= X, axis=0)) / 2 for x in both])
    return both[: len(X)], both[len(X) :]


def one_hot(codes, levels):
    """Coordinates in which differing categories are at distance 1."""
    return np.hstack([np.eye(levels)[column] for column in codes.T]) / math.sqrt(2)


def kriging(X, y, q, k, nugget, metric):
    def variogram(rows, point):
        return distances(rows, point, metric) ** (0.5 if metric == "manhattan" else 1)

    near = shares(distances(X, q, metric), k) > 0
    g, weight = variogram(X[near], q), np.ones(near.sum())
    if g.any():
        covariance = g[:, None] + g - np.array([variogram(X[near], x) for x in X[near]])
        weight = np.linalg.solve(covariance + nugget * g.mean() * np.eye(len(g)), weight)
    return normalised(np.maximum(np.bincount(y[near], weight, y.max() + 1), 0))


def corrected(
    baseline, distance, labels, own, mass, limits, scale, power, taper, shrinkage, strength, trust
):
    """A baseline, corrected by the 16 nearest rows, of which none may tie with the 17th."""

    def in_range(answer):
        answer = np.clip(answer, *limits)
        return answer / answer.sum() if len(answer) > 1 else answer

    baseline = in_range(baseline)
    near = np.argsort(distance)[:16]
    d = distance[near] / scale
    closeness = (d[-1] + 1e-3 - d) / (d[-1] + 1e-3 - d[0])
    kernel = mass[near] * (d + 0.05) ** -power * closeness**taper
    weights = strength * kernel / (kernel.sum() + shrinkage)
    if (equal := d == 0).any():
        share = trust * equal.sum() / (trust * equal.sum() + 1)
        weights = share * mass[near] * equal / mass[near][equal].sum() + (1 - share) * weights
    adjusted = np.array([in_range(labels[i] + baseline - in_range(own[i])) for i in near])
    return baseline + weights @ (adjusted - baseline)


def join(X, queries, k, metric="euclidean", nominal=0, allowed=None):
    """(query, rank, row, distance) for each query's k nearest `allowed` rows; ties go by row."""
    pairs = []
    for i, q in enumerate(queries):
        d = distances(X, q, metric, nominal)
        rows = [j for j in range(len(X)) if allowed is None or allowed[i, j]]
        rows.sort(key=lambda j: (round(d[j], 9), j))
        pairs += [(i, rank, j, d[j]) for rank, j in enumerate(rows[:k], 1)]
    return np.reshape(pairs, (-1, 4))
