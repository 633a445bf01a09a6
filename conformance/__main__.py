"""`python -m conformance` is `seqconform`, in the form that debuggers launch."""

from conformance.cli import app

app(prog_name="seqconform")
