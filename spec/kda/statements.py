"""What ONNX's LinearAttention (opset 29) says of a decay for each key element."""

from seqconform import Statement

STATEMENTS = (
    Statement(
        where="The recurrence",
        says="A decay may be per key element, in the rule that is otherwise the same.",
        clauses=("kda.scan.output", "kda.scan.strong-decay"),
    ),
    Statement(
        where="The rest",
        says="All that it says of shapes, heads, states and calls.",
        reason="It is listed for the gated delta rule, whose equations `kda` shares.",
    ),
)
