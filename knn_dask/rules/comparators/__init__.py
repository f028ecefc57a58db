"""The methods that the papers compare against. docs/comparators.md defines each."""
