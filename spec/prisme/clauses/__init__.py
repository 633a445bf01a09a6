"""Every requirement on a PRISME implementation, in the order of the document."""

from seqconform.spec.prisme.clauses import backbone, controller, editor, model, workspace
from seqconform.spec.section import presuming

_BACKBONE_READINGS = "backbone.rotary-pairs backbone.norm-epsilon backbone.grouped-heads"
_BY_THE_MODELS_EQUATIONS = "model.correction model.equations cache.read-only cache.equations"

CLAUSES = presuming(
    (
        *backbone.CLAUSES,
        *workspace.BANK_CLAUSES,
        *editor.CLAUSES,
        *controller.CLAUSES,
        *workspace.READOUT_CLAUSES,
        *model.CLAUSES,
    ),
    {
        "backbone.layers": "backbone.tied",
        "backbone.rotary backbone.long-rows backbone.large-scores": "backbone.tied backbone.layers",
        f"{_BACKBONE_READINGS} backbone.equations": "backbone.tied backbone.layers backbone.rotary",
        "backbone.norm-epsilon backbone.grouped-heads": "backbone.rotary-pairs",
        "backbone.equations": _BACKBONE_READINGS,
        "bank.norm-epsilon": "bank.projections bank.first-slots",
        "editor.clip editor.gate editor.progress editor.clip-epsilon": "editor.context",
        "editor.blocks editor.large-scores": "editor.context editor.clip editor.gate",
        "editor.equations": "editor.context editor.clip editor.gate editor.blocks editor.progress",
        "editor.large-scores readout.large-scores": "editor.blocks readout.formula",
        "controller.heads": "controller.action-features",
        "model.budget model.edit-tie model.equations bypass.no-edit cache.read-only": (
            "model.correction"
        ),
        "model.equations": "model.cost",
        "model.no-resuming model.trace model.*gradient cache.equations": (
            "model.correction model.equations"
        ),
        "cache.equations": "cache.read-only cache.step",
        "model.sizes serving.*": f"{_BY_THE_MODELS_EQUATIONS} cache.step cache.split",
        "serving.*": "serving.requests",
        "serving.callers": "serving.prefixes serving.select serving.padded",
        "backbone.sizes bank.sizes editor.sizes controller.sizes readout.sizes backbone.gradient "
        "bank.gradient editor.*gradient controller.gradient readout.gradient": (
            "backbone.tied backbone.layers backbone.rotary* backbone.grouped-heads "
            "backbone.norm-epsilon backbone.equations bank.projections bank.first-slots "
            "bank.norm-epsilon editor.context editor.clip editor.gate editor.blocks "
            "editor.progress editor.equations controller.action-features controller.heads "
            "controller.value controller.cost readout.formula"
        ),
    },
)
