"""The kinds of column, one to a file. `registry` lists them."""
