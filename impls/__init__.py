"""Implementations to grade, and to use."""

# In a checkout this folder is on the path twice, and a second copy would have classes of its own.
if __name__ != "seqconform.impls":
    raise ImportError("this package's name is seqconform.impls; see CHANGELOG.md")
