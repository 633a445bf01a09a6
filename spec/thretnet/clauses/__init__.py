"""Every requirement on a ThRetNet implementation, from its smallest parts to the whole model."""

from seqconform.spec.section import presuming
from seqconform.spec.thretnet.clauses import cell, maps, memory, model

_IN_THE_MODEL = "model.mlp model.retention model.butterflies model.dct"
_OBSERVATIONS = "model.parallel model.recurrent model.cached"
_OF_A_CELL = "cell.*-steps cell.written-pair cell.output-butterfly cell.own-norm cell.visibility"

CLAUSES = presuming(
    maps.CLAUSES + memory.CLAUSES + cell.CLAUSES + model.CLAUSES,
    {
        "*.gradient *.sizes": "*.equation parallel.decay parallel.mass",
        "butterfly.digit-order recurrent.split": "*.equation",
        "lift.dct reduction.dct": "*.orthonormal",
        "lift.equation lift.gradient lift.sizes reduction.equation reduction.gradient "
        "reduction.sizes": "*.orthonormal *.dct",
        "parallel.mass parallel.direction decayed-sum.equation recurrent.equation": "*.decay",
        "parallel.detached-mass parallel.equation": "parallel.decay parallel.mass",
        "cell.parallel cell.recurrent": _OF_A_CELL,
        "cell.unwritten-bank cell.gradient cell.sizes": "cell.parallel cell.recurrent",
        "model.butterflies model.dct": "model.retention",
        _OBSERVATIONS: _IN_THE_MODEL,
        "model.cached": "model.parallel model.recurrent",
        "model.gradient model.generate model.sizes serving.*": _OBSERVATIONS,
        "serving.*": "serving.requests",
        "serving.callers": "serving.prefixes serving.select serving.padded",
    },
)
