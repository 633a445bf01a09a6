"""JSON Schemas, generated from the models by `nox -s generate`."""
