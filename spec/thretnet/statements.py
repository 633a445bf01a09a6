"""Each checkable statement of the ThRetNet document, in its order."""

from seqconform.spec.statement import NoClause, listed

STATEMENTS = listed(
    "thretnet",
    {
        "Fixed geometry": {
            "The stream is 256 wide.": "cell.mlp-steps model.mlp",
            "The model has 13 layers.": "model.mlp model.fixed-bases",
            "Retention has 8 heads.": "cell.written-pair model.retention",
            "A head's keys are 32 wide.": "cell.written-pair model.retention",
            "A head's values are 48 wide.": "cell.written-pair model.retention",
            "The MLP is 512 wide.": "cell.mlp-steps model.mlp",
            "A layer has four banks.": "cell.writers model.fixed-bases",
            "There are two phases, reasoning and finalization.": (
                "cell.phase-weights model.phase-weights"
            ),
            "Weights and arithmetic are IEEE float32.": "model.float32",
            "The checkpoint chooses the sizes of the vocabulary and the class tables.": (
                "class-phase.rotation model.parallel"
            ),
            "A class table has 12 rows or more.": "model.geometry",
            "One tensor is both the embedding and the output head.": "model.tied",
        },
        "Regions and chronological cuts": {
            "A whole row is a prompt, then reasoning, then finalization.": (
                "regions.split model.phase-weights"
            ),
            "The first EOR closes the prompt, and is itself a reasoning token.": (
                "regions.split model.phase-weights"
            ),
            "After the second EOR comes finalization.": "regions.split model.phase-weights",
            "The last EOR stops generation, and is never fed back.": "model.final-eor",
            "The prompt runs twice, once for each phase.": (
                "cell.phase-weights model.visibility model.detached-read"
            ),
            "Each of those two branches leaves a bank for its phase.": (
                "cell.writers model.visibility"
            ),
            "Cut c holds prompt cell c, reasoning cell c − 1 and finalization cell c − 2.": (
                "cuts.schedule"
            ),
            "The 13 layers make 15 cuts.": "cuts.schedule",
            "Cuts respect the regions' dependencies, and a cut's cells are independent.": (
                "cuts.dependencies"
            ),
            "Cuts order the work, and do not change the model.": "model.cuts",
        },
        "Memory banks": {
            "P_R is written by the prompt's reasoning branch.": "cell.writers model.visibility",
            "P_F is written by the prompt's finalization branch.": "cell.writers model.visibility",
            "R is written by reasoning.": "cell.writers model.visibility",
            "F is written by finalization.": "cell.writers model.visibility",
            "Reasoning sees the banks P_R and R alone.": (
                "cell.visibility cell.read-heads model.visibility"
            ),
            "Finalization sees the banks P_F, R and F alone.": (
                "cell.visibility cell.read-heads model.visibility"
            ),
            "No empty bank is added to the choice.": (
                "selection.shares selection.invisible model.parallel"
            ),
            "Detaching R does not change the value that finalization reads.": (
                "cell.parallel model.parallel"
            ),
            "Finalization's loss sends no gradient into R.": (
                "cell.detached-read model.detached-read"
            ),
            "That loss does train the head with which finalization reads R.": (
                "cell.detached-read model.detached-read"
            ),
        },
        "Quantum read heads and memory writers": {
            "A read head is a dense 256-by-256 map.": "cell.parallel model.parallel",
            "A layer has five, one for each phase and bank that it reads.": (
                "cell.read-heads model.visibility"
            ),
            "The five start as exact copies of one draw.": "init.read-heads",
            "From there each trains on its own.": "model.independent-heads",
            "They differ in their weights and in nothing else.": "cell.parallel model.parallel",
            "A layer has four separate writers, one for each bank.": (
                "cell.writers model.visibility"
            ),
            "A key is written through a seven-stage butterfly.": (
                "cell.written-pair model.butterflies"
            ),
            "A value is written through such a butterfly, and then the lifts.": (
                "cell.written-pair model.butterflies"
            ),
            "There are 64 separate lifts, each from 4 channels to 6.": (
                "lift.independent model.parallel"
            ),
            "A lift keeps the norm.": "lift.orthonormal lift.norm model.parallel",
            "The 384 lifted values are cut into 8 heads of 48.": "cell.written-pair model.parallel",
        },
        "Retention": {
            "Head h, from 0 to 7, decays by 1 − 2^−(5+h).": (
                "decayed-sum.decay parallel.decay recurrent.decay model.retention"
            ),
            "The bank being written follows RetNet's normalised retention.": (
                "parallel.direction recurrent.equation model.parallel model.recurrent"
            ),
            "It has a causal parallel form and a recurrent one.": (
                "parallel.direction recurrent.equation model.causal model.distinct-forms"
            ),
            "A finished bank is read as the query times its state.": (
                "frozen.equation model.parallel"
            ),
            "The parallel form divides a read by its absolute score mass.": (
                "parallel.mass model.parallel"
            ),
            "No gradient passes through that mass.": "parallel.detached-mass model.gradient",
            "The recurrent form reads its normalised state with no such divisor.": (
                "recurrent.equation model.recurrent"
            ),
            "Without an epsilon, the head norm would make the two forms equal.": (
                "forms.limit model.distinct-forms"
            ),
            "The head norm's epsilon is 1e-5.": "head-norm.equation model.parallel",
            "That epsilon sets parallel and recurrent logits apart.": (
                "forms.gap model.distinct-forms"
            ),
            "The difference between them is small.": NoClause(
                "No bound is given, and for small values the difference is of order 1: see the "
                "errata."
            ),
            "Prefill builds its state by the parallel form.": "model.prefill model.cached",
            "Tokens after a prefill advance that state by the recurrent form.": "model.cached",
            "Cached logits are a third result, equal to neither of the others.": (
                "model.distinct-forms"
            ),
            "Each visible bank's read is RMS-normalised by itself, head by head.": (
                "selection.own-norm cell.own-norm model.retention"
            ),
            "Each phase has its own meta query.": "cell.phase-weights model.parallel",
            "The meta keys come from the banks.": "selection.equation model.parallel",
            "A softmax over the visible banks mixes their reads.": (
                "selection.shares selection.invisible selection.equation model.parallel"
            ),
            "64 learned reductions, each from 6 channels to 4, take the mixture to 256.": (
                "reduction.independent model.parallel"
            ),
            "A butterfly follows the reductions.": "cell.output-butterfly model.butterflies",
        },
        "Class-phase attention and position": {
            "Class-phase attention runs a single time, ahead of the first layer.": (
                "model.class-phase-once"
            ),
            "The phases share one classifier.": "model.fixed-bases model.parallel",
            "Its coefficients have unit length.": "class-phase.unit model.parallel",
            "Each phase has its own class table.": "model.phase-weights",
            "Each phase has its own scalar direction.": (
                "class-phase.rotation model.phase-directions"
            ),
            "The blend of class vectors is rotated by position.": (
                "class-phase.rotation model.clock"
            ),
            "One clock serves the whole model, and never restarts.": "model.clock",
            "The rotated blend is added to the token's embedding.": "model.parallel",
            "The prompt has no class table of its own.": "model.fixed-bases",
            "Each prompt branch uses the weights of the phase that owns it.": (
                "cell.phase-weights model.phase-weights model.detached-read"
            ),
        },
        "Layer structure": {
            "A cell starts with a layer norm.": "cell.memory-steps model.parallel",
            "Its phase's shock comes before the memory.": (
                "cell.memory-steps cell.phase-weights model.parallel"
            ),
            "The memory operation is the third step.": "cell.memory-steps model.retention",
            "Its phase's shock follows the memory, and the result joins the stream.": (
                "cell.memory-steps cell.phase-weights model.parallel"
            ),
            "A second layer norm follows.": "cell.mlp-steps model.mlp",
            "Its phase's shock comes before the MLP.": (
                "cell.mlp-steps cell.phase-weights model.mlp"
            ),
            "The MLP goes from 256 to 512 and back, with GELU in its tanh form.": (
                "cell.mlp-steps model.mlp"
            ),
            "Its phase's shock follows the MLP, and the result joins the stream.": (
                "cell.mlp-steps cell.phase-weights model.mlp"
            ),
            "A vocabulary shock goes with class-phase attention and with decoding.": (
                "model.phase-weights model.parallel"
            ),
            "A shock adds first and scales second.": "shock.equation model.mlp",
            "Each phase has its own offsets and scale deltas.": (
                "cell.phase-weights model.phase-weights model.mlp"
            ),
        },
        "Butterflies": {
            "The square butterfly has radix 4 over 256 channels.": (
                "butterfly.equation model.butterflies"
            ),
            "Its stages take the digits 0, 1, 2, 3, 2, 1, 0.": (
                "butterfly.equation model.butterflies"
            ),
            "A stage is the exact identity plus a delta.": (
                "butterfly.identity butterfly.equation model.butterflies"
            ),
            "The stages' deltas train, and the identity does not.": (
                "butterfly.gradient model.fixed-bases"
            ),
            "Lifts and reductions have orthonormal bases.": (
                "lift.orthonormal reduction.orthonormal model.dct"
            ),
            "Those bases are columns of a six-point DCT.": "lift.dct reduction.dct model.dct",
            "Only the deltas on those bases train.": "model.fixed-bases",
        },
        "Portability and optimized execution": {
            "The portable code is plain PyTorch, with nothing tied to CUDA or a device.": NoClause(
                "It describes the authors' code. An implementation may use any framework and "
                "device."
            ),
            "A build for GB10 (aarch64, sm_121) has the same names, geometry and model.": NoClause(
                "It describes a build of the authors', and we found no public copy."
            ),
        },
    },
)
