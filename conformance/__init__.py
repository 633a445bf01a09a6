"""Decides whether an implementation meets the spec."""

# In a checkout this folder is on the path twice, and a second copy would have classes of its own.
if __name__ != "seqconform.conformance":
    raise ImportError("this package's name is seqconform.conformance; see CHANGELOG.md")
