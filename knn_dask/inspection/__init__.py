"""What is said about a model and its answers: explanations, coverage, costs, drift and pages."""
