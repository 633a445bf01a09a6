"""Prizma-Seq's two native libraries. Each is built at its first call."""

from pathlib import Path

from seqconform.impls.compiled.native import Library

OPERATIONS_LIBRARY = Library(Path(__file__).with_name("operations.cpp"))
MODEL_LIBRARY = Library(Path(__file__).with_name("model.cpp"))
