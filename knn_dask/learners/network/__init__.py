"""A multilayer perceptron on piecewise-linear embeddings of the columns."""
