"""Arguments, messages, exit codes and job files."""
