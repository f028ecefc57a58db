"""Where distances are measured: one file a step."""
