"""Every requirement on a PRISME implementation, in the order of the document."""

from spec.prisme.clauses import backbone, controller, editor, model, workspace

CLAUSES = (
    *backbone.CLAUSES,
    *workspace.BANK_CLAUSES,
    *editor.CLAUSES,
    *controller.CLAUSES,
    *workspace.READOUT_CLAUSES,
    *model.CLAUSES,
)
