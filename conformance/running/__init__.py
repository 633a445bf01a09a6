"""Grades clauses, in this process or in jobs, and gathers their results."""
