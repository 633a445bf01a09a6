"""The grader's side of the connection to an implementation."""
