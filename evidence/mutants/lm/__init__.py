"""Language models that disagree with themselves."""
