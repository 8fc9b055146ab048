"""The robust rules in plain float64 NumPy, on a matrix with one row for each client in id order."""

import numpy as np


def squared_distances(x):
    return np.stack([((x - row) ** 2).sum(1) for row in x])


def median(x):
    return np.median(x, 0)


def trimmed_mean(x, drop):
    return np.sort(x, 0)[drop : len(x) - drop].mean(0)


def krum_scores(distances, f):
    neighbours = max(1, len(distances) - f - 2)
    return np.sort(distances, 1)[:, 1 : neighbours + 1].sum(1)


def krum_choice(x, f, select=1):
    return np.sort(np.argsort(krum_scores(squared_distances(x), f), kind="stable")[:select])


def krum(x, f, select=1):
    return x[krum_choice(x, f, select)].mean(0)


def bulyan_choice(x, f):
    distances, left = squared_distances(x), list(range(len(x)))
    while len(left) > 2 * f:
        left.pop(int(np.argmin(krum_scores(distances[np.ix_(left, left)], f))))
    return np.setdiff1d(np.arange(len(x)), left)


def bulyan(x, f):
    chosen = np.sort(x[bulyan_choice(x, f)], 0)
    nearest = np.argsort(abs(chosen - median(chosen)), 0, kind="stable")[: len(x) - 4 * f]
    return np.take_along_axis(chosen, nearest, 0).mean(0)


def geometric_median(x, iterations, smoothing=1e-6, start="medoid", weights=None):
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, float)
    if start == "medoid":
        z = x[np.argmin(np.sqrt(squared_distances(x)) @ weights)]
    else:
        z = np.average(x, 0, weights)
    for _ in range(iterations - 1):
        z = np.average(x, 0, weights / np.maximum(np.linalg.norm(x - z, axis=1), smoothing))
    return z


def centered_clip(x, radius, centre=0):
    offsets = x - centre
    norms = np.linalg.norm(offsets, axis=1, keepdims=True)
    return centre + (offsets * radius / np.maximum(norms, radius)).mean(0)


def nnm(x, f):
    distances = squared_distances(x) - np.eye(len(x))
    return x[np.argsort(distances, 1, kind="stable")[:, : len(x) - f]].mean(1)
