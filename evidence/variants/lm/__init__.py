"""Language models that agree with themselves, and round in different ways."""
