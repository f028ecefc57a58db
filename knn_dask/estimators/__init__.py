"""The scikit-learn classes, and saving and loading them."""
