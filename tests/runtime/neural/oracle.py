"""A multi-layer perceptron in float64 NumPy. Samples are columns."""

import itertools

import numpy as np

ACTIVATIONS = {  # each with its slope, from its result
    "ReLU": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "LeakyReLU": (lambda x: np.where(x > 0, x, 0.01 * x), lambda y: np.where(y > 0, 1, 0.01)),
    "Tanh": (np.tanh, lambda y: 1 - y * y),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda y: y * (1 - y)),
}


def random_weights(sizes, rng):
    parts = [rng.normal(0, i**-0.5, o * i + o) for i, o in itertools.pairwise(sizes)]
    return np.concatenate(parts).astype(np.float16).astype(np.float64)


def run(sizes, weights, x, dy, activation="ReLU", rounded=lambda x: x):
    """The result, and the gradients of the weights and of `x`. `rounded` stores a hidden value."""
    activate, slope = ACTIVATIONS[activation]
    layers = []
    for i, o in itertools.pairwise(sizes):
        matrix, bias, weights = np.split(weights, [o * i, o * i + o])
        x = rounded(activate(x)) if layers else x
        layers.append((matrix.reshape(o, i), x))
        x = layers[-1][0] @ x + bias[:, None]
    gradients = []
    for depth, (matrix, before) in reversed(list(enumerate(layers))):
        gradients = [(dy @ before.T).ravel(), dy.sum(1), *gradients]
        dy = matrix.T @ dy * (slope(before) if depth else 1)
    return x, np.concatenate(gradients), dy
