"""What each architecture must be: clauses, operations, weights and equations."""

# In a checkout this folder is on the path twice, and a second copy would have classes of its own.
if __name__ != "seqconform.spec":
    raise ImportError("this package's name is seqconform.spec; see CHANGELOG.md")
