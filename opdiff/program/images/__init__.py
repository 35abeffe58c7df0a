"""Turn photographs into a model's inputs, as the toolkit that made the model would."""
