"""What every layer uses: errors, array types, compiling, checks, wording and plot style."""
