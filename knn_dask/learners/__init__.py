"""Gradient-boosted trees and neural networks, and their cross-fitted ensembles."""
