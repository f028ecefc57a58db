"""The spaces in which distances are measured, and the transforms that map rows into them."""
