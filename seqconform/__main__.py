"""`python -m seqconform` runs the command."""

from seqconform.conformance.commands.app import app

app(prog_name="seqconform")
