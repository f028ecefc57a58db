"""From a corpus to a current meta-model."""
