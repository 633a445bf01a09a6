"""What every other layer shares: the plan of a run, its results, its errors and its files."""
