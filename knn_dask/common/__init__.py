"""What every layer uses: errors, array types, Numba decorators, wording and plot style."""
