"""Each checkable statement of the PRISME document, in its order."""

from seqconform.spec.statement import A_DEFAULT, OPAQUE_STATE, NoClause, listed

STATEMENTS = listed(
    "prisme",
    {
        "Notation": {
            "The workspace has 16 slots of width w.": (
                "bank.first-slots editor.catalog model.correction"
            ),
            "An edit runs two blocks that share their weights.": "editor.blocks model.correction",
            "No position makes more than 8 edits.": "model.budget",
        },
        "Backbone": {
            "The decoder is causal.": "backbone.causal model.causal",
            "A layer has attention and then a SwiGLU, each after an RMSNorm.": (
                "backbone.layers model.correction"
            ),
            "Query heads share key and value heads in groups.": (
                "backbone.layers backbone.grouped-heads model.equations"
            ),
            "Positions are rotary, with base 10⁴.": "backbone.rotary model.equations",
            "A head has 64 channels.": "backbone.rotary model.equations",
            "One embedding matrix serves for input and output.": "backbone.tied model.correction",
            "The logits are that matrix times h after a single last RMSNorm.": (
                "backbone.tied model.correction"
            ),
            "The backbone's parameter counts equal the design brief's at three sizes.": NoClause(
                "The document gives neither those counts nor the backbone's widths."
            ),
        },
        "Source bank and workspace initialisation": {
            "The bank reads H through an RMSNorm of its own, with d weights.": (
                "bank.projections model.correction"
            ),
            "K and V are linear in the normed H.": "bank.projections model.correction",
            "The bank is never written once it is made.": "cache.read-only",
            "Position t reads the bank up to and including row t.": (
                "editor.causal-bank model.causal model.correction"
            ),
            "z is a third linear map of the normed H.": "bank.projections model.correction",
            "Slot j starts as its embedding plus z.": "bank.first-slots model.correction",
            "Each position gets new slots, and inherits none.": (
                "editor.own-slots model.fresh-slots"
            ),
        },
        "Action catalog": {
            "The 25 actions are 16 single slots, 8 pairs of neighbours, and STOP.": (
                "editor.catalog model.correction"
            ),
            "Nothing follows STOP.": "model.stop-absorbing",
        },
        "Shared sparse editor": {
            "A query is a selected slot plus a projected context that includes k/2.": (
                "editor.context model.correction"
            ),
            "The context also holds the step and the steps left, each over R.": (
                "editor.context editor.progress model.equations"
            ),
            "A block first attends to the bank, with several heads, after an RMSNorm.": (
                "editor.blocks model.correction"
            ),
            "That attention projects its queries and its output, and not the bank.": (
                "editor.blocks model.correction"
            ),
            "Each query has its own causal mask on the bank.": "editor.causal-bank model.causal",
            "A block then attends to all 16 slots as they were before the write.": (
                "editor.blocks editor.snapshot model.correction"
            ),
            "One RMSNorm serves both those queries and those slots.": (
                "editor.blocks model.correction"
            ),
            "A block ends with an RMSNorm and a SwiGLU.": "editor.blocks model.correction",
            "The change δ is the proposal less the slot.": (
                "editor.clip editor.zero-change model.correction"
            ),
            "A δ whose RMS is above c is scaled down to c.": (
                "editor.clip editor.bounded model.correction"
            ),
            "The clip's divisor has a floor of ε.": "editor.zero-change editor.clip-epsilon",
            "η is η_max times a sigmoid gate on the slot and the proposal.": (
                "editor.gate model.correction"
            ),
            "The slot moves by η times the clipped δ.": (
                "editor.gate editor.bounded model.correction"
            ),
            "Slots outside the action keep their bits.": "editor.untouched",
            "The two writes of a pair have no order.": (
                "editor.pair-order editor.snapshot model.correction"
            ),
            "Unless set, η_max is 0.25 and c is 1.": A_DEFAULT,
        },
        "Value controller": {
            "The controller sees z, the slots and its progress, and never a target.": (
                "controller.target-free model.causal"
            ),
            "u is one SwiGLU MLP of z, the step and the steps left.": (
                "controller.heads model.equations"
            ),
            "An action's features are the SiLU of u plus terms for its slots and its size.": (
                "controller.action-features model.correction"
            ),
            "An action's slots enter as their mean.": "controller.action-features model.correction",
            "Heads on those features give ĝ and log σ̂.": (
                "controller.action-features model.correction"
            ),
            "Two more heads give ĉ and harm.": "controller.heads",
            "An edit's Q is ĝ less λ c(a) and less κ σ̂.": (
                "controller.value model.cost model.correction"
            ),
            "STOP has a Q of 0.": "controller.stop-value model.stop-tie",
            "The action of largest Q is taken.": "controller.greedy model.correction",
            "With no Q above 0, the choice is STOP.": "controller.stop-tie model.stop-tie",
            "c(a) is calculated, not learned.": "controller.analytic-cost model.cost",
            "c(a) is the action's operations over the backbone's for one token.": (
                "controller.cost model.equations"
            ),
        },
        "Differential readout and exact bypass": {
            "r averages the slots by a softmax of z's query on their keys, over √w.": (
                "readout.formula model.correction"
            ),
            "Δ is U times the change in r from the first slots to the last.": (
                "readout.formula readout.differential model.correction"
            ),
            "U starts at zero.": "init.zero-output",
            "Δ is added to h before the head.": "model.correction",
            "At budget 0 the result is the backbone's.": "bypass.budget-zero",
            "At budget 0 no memory is taken for slots.": "bypass.no-slots",
            "A position without an edit gets no correction.": "bypass.no-edit",
            "Where the model reduces to its backbone, it does so bit for bit.": (
                "bypass.budget-zero bypass.no-edit bypass.zero-output"
            ),
        },
        "Causal / cache contract": {
            "Each request has caches of its own.": "cache.requests",
            "The backbone's cache and the bank's are kept apart.": OPAQUE_STATE,
            "Editing leaves H, K, V and z as they were.": "cache.read-only",
            "Decoding is within 1e-4 of scoring the whole prefix again.": "cache.step cache.split",
        },
        "Parameter accounting": {
            "Workspace and controller have 2,631,173, 10,505,221 and 21,655,813 parameters.": (
                "count.published"
            ),
            "The brief's formula gives its 3,088,260, 12,336,900 and 25,779,844.": "count.brief",
            "Square projections come to 10w², where the brief has 17w².": "count.workspace",
            "The readout does not project its values.": "readout.formula model.correction",
            "The bank's norm, the context and the size embedding add a few vectors.": (
                "count.workspace"
            ),
        },
    },
)
