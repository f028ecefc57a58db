"""The methods that the papers compare against. docs/methods.md defines each."""
