"""Choosing k and the distance: the sweep, the profile, the meta-model and views."""
