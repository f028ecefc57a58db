"""The figures and the page frame that the reports of models and of studies share."""
