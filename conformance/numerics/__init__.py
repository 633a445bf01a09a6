"""Works out expected values and the error that rounding allows, and compares numbers."""
