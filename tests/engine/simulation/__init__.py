"""A seeded run of the engine: `driver` plays the host and the model, and `checker` judges."""
