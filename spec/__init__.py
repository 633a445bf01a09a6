"""What each architecture must be: clauses, operations, weights and equations."""
