"""Prizma-Seq: a gated delta-rule memory beside a short attention window."""
