"""Each checkable statement of the Prizma-Seq source, in its order: comments, defaults and code."""

from seqconform.spec.statement import A_DEFAULT, OPAQUE_STATE, NoClause, listed

_A_METHOD = NoClause("It is a way to compute. Only results are graded, so any other way passes.")
_A_COST = NoClause("The suite grades results and the size of a state, and not running time.")
_TRAINED = NoClause("It is a finding about trained models, and the suite trains none.")

STATEMENTS = listed(
    "prizma",
    {
        "Module docstring": {
            "Each head carries a d_h-by-d_h memory from token to token.": (
                "delta-scan.final-state model.output"
            ),
            "The delta rule updates it, erasing and writing under a gate.": (
                "delta-scan.output delta-scan.overwrite model.output"
            ),
            "That update is a single gradient step on ½‖v − S k‖².": (
                "delta-scan.free-energy model.output"
            ),
            "A token reads the memory as the token before it left it.": (
                "delta-scan.read-before-write additive-scan.read-before-write "
                "decoupled-scan.read-before-write surprise-scan.read-before-write "
                "product-scan.read-before-write model.output"
            ),
            "Reads are causal.": (
                "delta-scan.causal additive-scan.causal decoupled-scan.causal "
                "surprise-scan.causal product-scan.causal model.causal"
            ),
            "Exact attention over a short window is added to the read.": (
                "window.output model.output"
            ),
            "The feed-forward part is that of the authors' Transformer baseline.": "model.output",
            "The write gate is a sigmoid of the token's input.": "model.output",
            "Computing in chunks gives the same model.": "delta-scan.split model.chunk",
            "What is written is β times the error of the memory's prediction.": (
                "delta-scan.output delta-scan.final-state model.output"
            ),
            "The surprise-gated variant takes two passes.": _A_METHOD,
        },
        "PrizmaSeqConfig, defaults": {
            "vocab and d_model are 64, n_layers and n_heads are 2, and max_len is 1024.": A_DEFAULT,
            "chunk is 64, window is 16, short_conv is 4, and d_ff is unset.": A_DEFAULT,
            "beta_cap is 0.99, precision_gate is input, write_mode is delta, and n_delta is 1.": (
                A_DEFAULT
            ),
            "use_workspace, use_window and route_readout are on.": A_DEFAULT,
            "rope, gated, learned_pos, out_gate and state_norm are off.": A_DEFAULT,
            "feat_map is none, feat_n2 is 96, and feat_rank is 0.": A_DEFAULT,
            "banded_window, decoupled_gate and surprise_gate are off; surprise_mode is norm.": (
                A_DEFAULT
            ),
        },
        "PrizmaSeqConfig, options": {
            "Without rope, queries and keys carry no position.": "model.output",
            "Rotating the memory's keys keeps a model from learning MQAR.": _TRAINED,
            "gated adds a forget gate that depends on the input.": "delta-scan.output model.output",
            "learned_pos adds a trained embedding of the absolute position.": "model.output",
            "short_conv is the number of taps before q, k and v, and 0 means no convolution.": (
                "conv.output model.output"
            ),
            "The convolution is what makes recall possible.": _TRAINED,
            "write_mode=additive writes as linear attention does, and erases nothing.": (
                "additive-scan.output additive-scan.accumulate model.output"
            ),
            "Without use_workspace, only the window remains.": "model.window-reach model.output",
            "Without use_window, only the memory remains.": "model.output",
            "Without route_readout, one learned query stands in for every token's.": "model.output",
            "quad2 appends feat_n2 fixed products of two channels.": (
                "feature-map.output model.output"
            ),
            "The memory is then d_h by d_phi.": "delta-scan.final-state model.output",
            "quad2 raises the rank of the keys towards 128.": "feature-map.rank",
            "No feature map has weights to train.": "model.parameters",
            "A feature map leaves the state's size independent of the length.": (
                "model.state-bounded"
            ),
            "quad2_lowrank projects to r channels, and appends all r(r+1)/2 of their products.": (
                "feature-map.output init.feature-buffers model.output"
            ),
            "A feat_rank of 0 means r = 14, so d_phi is 137 at d_h = 32.": (
                "init.layout model.output"
            ),
            "Its crosstalk is within 0.01 of that of quad2.": NoClause(
                "The gap is about 0.01 itself, and falls on either side with the draw of the "
                "buffers."
            ),
            "The feature maps' buffers are drawn at seed 1234.": NoClause(
                "A port cannot replay torch's generator, so the buffers travel with the weights."
            ),
            "feat_n2 sizes quad2 and rand_linear, and not quad2_lowrank.": (
                "init.layout model.output"
            ),
            "out_gate multiplies the merged heads by a sigmoid gate, before W_o.": "model.output",
            "state_norm puts each head's memory read through an RMSNorm.": "model.output",
            "banded_window gives the result of the full window.": "model.banded",
            "The banded window's cost grows as T times the window.": _A_COST,
            "decoupled_gate gives erasing a gate apart from writing.": (
                "decoupled-scan.output decoupled-scan.final-state model.output"
            ),
            "n_delta is the number of delta steps that a token takes in turn.": (
                "product-scan.output product-scan.final-state model.output"
            ),
            "surprise_gate scales a write by 1 + tanh of its error's length.": (
                "surprise-scan.output surprise-scan.final-state model.output"
            ),
            "surprise_mode=constant is a control with a fixed gain.": (
                "surprise-scan.constant model.output"
            ),
            "surprise_mode=random is a control with a random gain.": (
                "surprise-scan.random surprise-scan.random-gradients model.random-surprise"
            ),
        },
        "PrizmaSeqConfig.__post_init__": {
            "An unset d_ff is 8/3 of d_model, rounded to a multiple of 8.": (
                "init.layout model.parameters"
            ),
            "n_heads must divide d_model.": "model.invalid-config",
            "The head width must be even.": "model.invalid-config",
            "feat_map must be one of its four names.": "model.invalid-config",
            "surprise_mode must be one of its three names.": "model.invalid-config",
            "rand_linear is a fixed linear map to d_phi channels.": (
                "feature-map.output model.output"
            ),
            "It leaves the keys' rank at d_h or below.": "feature-map.rank",
            "So it recalls no better than no map at all.": _TRAINED,
        },
        "_rope_cache": {
            "Pair i turns by the position times 10000^(−2i/d_h).": "model.output",
            "The angles are computed in float32, whatever the model's dtype.": _A_METHOD,
        },
        "_apply_rope": {
            "A pair is an even channel and the odd one after it.": "model.output",
        },
        "_l2": {
            "A vector is divided by its length plus 1e-6.": "feature-map.output model.output",
        },
        "PrizmaSeqBlock.__init__": {
            "Gates and the convolution have biases, and the other projections have none.": (
                "init.layout model.output"
            ),
            "Every block has beta_logit and q_fixed, used or not.": "init.layout model.parameters",
            "beta_logit starts at 0, and q_fixed as N(0, 0.02²).": "init.values",
            "The forget, output and erase gates and the read's norm exist only when switched on.": (
                "init.layout model.parameters"
            ),
            "Each extra delta step has its own key, value and gate weights.": (
                "init.layout model.parameters model.output"
            ),
            "Each extra step costs a block 2d² + H weights.": NoClause(
                "The code has dH more, and the code is the model: see the errata."
            ),
            "quad2 draws two lists of channels, uniformly, and the same ones every time.": (
                "init.feature-buffers"
            ),
            "quad2_lowrank's projection is a fixed normal draw with deviation d_h^−0.5.": (
                "init.feature-buffers"
            ),
            "Its products are the pairs i ≤ j, row by row.": "init.feature-buffers",
            "rand_linear's matrix is a fixed normal draw with deviation d_h^−0.5.": (
                "init.feature-buffers"
            ),
        },
        "PrizmaSeqBlock._apply_conv": {
            "Each channel is convolved by itself, and SiLU follows.": "conv.output model.output",
            "Zeros before the first token keep it causal.": "conv.output model.causal model.output",
            "With no taps, SiLU is skipped too.": "model.output",
        },
        "PrizmaSeqBlock._phi": {
            "The map acts on the memory's queries and keys, and never on the window's.": (
                "model.output"
            ),
            "feat_map=none changes nothing.": "feature-map.output model.output",
            "Every other map ends by restoring unit length.": "feature-map.unit-norm model.output",
            "At d_phi = 256, quad2 lowers the crosstalk of 128 keys from about 0.142 to 0.117.": (
                "feature-map.crosstalk"
            ),
        },
        "PrizmaSeqBlock._encode": {
            "One projection gives q, k and v, which lie side by side in each head.": "model.output",
            "With rope, q and k are rotated and v is not.": "model.output",
            "q and k are then scaled to unit length.": "model.output",
            "The fixed query has unit length, is not rotated, and serves the window too.": (
                "model.output"
            ),
            "precision_gate=uniform gives each head one learned gate.": "model.output",
            "precision_gate=random draws each gate uniformly.": "model.random-gate",
            "Every kind of write gate is scaled by beta_cap.": "model.output model.random-gate",
            "The decay is a sigmoid squeezed into [0.5, 1], or 1 without gated.": "model.output",
            "The erase gate is a sigmoid times beta_cap, or else the write gate.": "model.output",
        },
        "PrizmaSeqBlock._window": {
            "A token attends to the last `window` tokens, its own included.": (
                "window.reach model.window-reach"
            ),
            "Scores are scaled by d_h^−0.5.": "window.output model.output",
        },
        "PrizmaSeqBlock._window_banded": {
            "It works in chunks of the window's size, each against itself and the one before.": (
                _A_METHOD
            ),
        },
        "PrizmaSeqBlock.forward": {
            "The mixer's input is the stream after an RMSNorm and the convolution.": "model.output",
            "An extra step has a unit key that is not rotated, and a capped sigmoid gate.": (
                "model.output"
            ),
            "With n_delta ≥ 2 no feature map is used, and keys stay d_h wide.": (
                "model.product-overrides"
            ),
            "With n_delta ≥ 2 the erase gate and the surprise gate are dropped too.": (
                "model.product-overrides"
            ),
            "The output gate reads the normed stream from before the convolution.": "model.output",
            "The merged heads go through W_o and join the stream.": "model.output",
            "A second RMSNorm and a SwiGLU then add to the stream.": "model.output",
        },
        "PrizmaSeqBlock.step": {
            "A step takes the same time at any position.": _A_COST,
            "A step records no gradient.": NoClause("It saves memory, and changes no logit."),
            "The state is a memory, the window's keys and values, past inputs and a position.": (
                OPAQUE_STATE
            ),
            "The convolution remembers one input fewer than it has taps.": (
                "conv.history model.step"
            ),
            "Rotation goes on from the state's position.": "model.step",
            "The read comes before the token's decay and write.": (
                "delta-scan.read-before-write model.step"
            ),
            "Of several delta steps, only the first decays the memory.": (
                "product-scan.output product-scan.final-state model.step"
            ),
            "The error is taken against the decayed memory.": (
                "delta-scan.final-state surprise-scan.final-state model.step"
            ),
            "A decoupled write is β v less β_erase times the decayed recall.": (
                "decoupled-scan.final-state model.step"
            ),
            "The surprise gain scales the erasing as well as the writing.": (
                "surprise-scan.final-state model.step"
            ),
            "The gain is that of norm in every surprise_mode.": NoClause(
                "It departs from `forward`, and our readings ask for agreement: see the errata."
            ),
            "write_mode, use_workspace and use_window have no effect.": NoClause(
                "It departs from `forward`, which is the model: see the errata."
            ),
            "The read's norm and the output gate act as in `forward`.": "model.step",
            "Only the last `window` keys and values are kept.": "model.state-bounded model.step",
        },
        "PrizmaSeqLM": {
            "The head is the embedding table, with no bias.": "model.tied init.layout",
            "The position table has max_len rows.": "init.layout model.parameters",
            "Linear maps and embeddings start as N(0, 0.02²), and linear biases at 0.": (
                "init.values"
            ),
            "The convolution keeps torch's own initial values.": "init.values",
            "Tokens are embedded, and pass the blocks, a last RMSNorm and the head.": (
                "model.output"
            ),
        },
        "PrizmaSeqLM.init_state": {
            "Decoding starts at position 0, with zero memory and history and an empty window.": (
                "model.step"
            ),
        },
        "PrizmaSeqLM.step": {
            "A step adds the learned embedding of its own position.": "model.step",
            "The state does not grow with the length.": "model.state-bounded",
        },
        "prizma_seq_factory": {
            "It builds a model whose max_len is 8 above the one asked for.": NoClause(
                "It is a helper of the authors' experiments, and no operation stands for it."
            ),
        },
        "The self-test in __main__": {
            "With every feature map, `step` is within 1e-4 of `forward`.": "model.step",
            "Every feature map gives the same parameter count.": "model.parameters",
            "With the surprise gate in norm mode, `step` is within 1e-4 of `forward` too.": (
                "model.step"
            ),
        },
    },
)
