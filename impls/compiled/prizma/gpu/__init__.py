"""Prizma's scans in Triton. Checked without a GPU only: see docs/reference/compiled.md."""
