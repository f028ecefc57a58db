"""Rules whose neighbours vote with degrees of membership."""
