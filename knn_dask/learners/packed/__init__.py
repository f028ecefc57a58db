"""An ensemble's models in flat arrays, so that a block of rows takes a few calls of kernels.

The folds' models read much the same numbers, with slightly different bins and knots. So each number
is located once among the edges of all the models, and each model's bin or slot is looked up by the
resulting *bucket*. The packed form is derived from the stored one, and gives its scores but for
float32 rounding.
"""
