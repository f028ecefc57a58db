"""From training rows and queries to answers, whole or in shards."""
