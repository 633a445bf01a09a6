"""Measures the suite itself: what it catches, what it wrongly fails, and with how much room."""
