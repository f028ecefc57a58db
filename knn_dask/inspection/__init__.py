"""Inspecting a model and its answers: explanations, coverage, decisions, shift and reports."""
