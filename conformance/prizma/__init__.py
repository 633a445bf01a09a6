"""The checks of Prizma-Seq's clauses."""
