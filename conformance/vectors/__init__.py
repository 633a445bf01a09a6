"""Cases as files, for code that the grader does not run."""
