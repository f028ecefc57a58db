"""The HTML pages about a model and about its answers, and the parts that studies share."""
