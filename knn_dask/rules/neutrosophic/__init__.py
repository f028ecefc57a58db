"""The neutrosophic rule and its class centres."""
