"""The kinds of column. Each encodes its cells as features."""
