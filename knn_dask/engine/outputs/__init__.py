"""What a model can say about a query: one file an output."""
