"""From files and DataFrames to encoded features and labels."""
