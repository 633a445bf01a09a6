import copy

import pytest
import torch
from torch.nn import functional as F
from transformers import DynamicCache

from tests.transformers_wrapper.wrapped import ARCHITECTURES, ROWS, assert_near, padded, wrapped

TOKENS = torch.tensor([[3, 1, 4, 5]])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_padded_rows_get_the_logits_and_the_loss_that_they_get_alone(architecture, side):
    model, batch = wrapped(architecture), padded(ROWS, side)
    output = model(**batch, labels=batch["input_ids"])
    alone = [model.model(torch.tensor([row]))[0] for row in ROWS]
    assert_near(output.logits[batch["attention_mask"] == 1], torch.cat(alone))
    targets = torch.tensor([token for row in ROWS for token in row[1:]])
    assert_near(output.loss, F.cross_entropy(torch.cat([each[:-1] for each in alone]), targets))


def test_pads_in_the_middle_are_skipped_also_by_the_gradients():
    model, gradients = wrapped("prizma"), []
    holes = torch.tensor([[-100, 3, 1, -100, -100, 4, 5, -100]])
    for tokens in (TOKENS, holes):
        loss = model(tokens, tokens >= 0, labels=tokens).loss
        gradients.append(torch.autograd.grad(loss, model.get_input_embeddings().weight))
    assert_near(*gradients)


def test_a_label_that_trainer_counts_and_the_loss_leaves_out_is_warned_of():
    batch = padded(ROWS, pad=-100)
    with pytest.warns(UserWarning, match="Set those labels to -100"):
        wrapped("prizma")(**batch, labels=batch["input_ids"], num_items_in_batch=9)


@torch.no_grad()
def test_thretnets_third_eor_is_a_label_and_ends_its_row():
    model, row = wrapped("thretnet"), torch.tensor([[3, 0, 4, 0, 5, 0]])
    expected = F.cross_entropy(model.model(row[:, :-1])[0], row[0, 1:])
    assert_near(model(row, labels=row).loss, expected)
    with pytest.raises(ValueError, match="row 0 of input_ids goes on after its third EOR"):
        model(F.pad(row, (0, 1), value=7))


@torch.no_grad()
def test_thretnet_reads_a_prompt_in_the_form_that_its_config_names():
    model = wrapped("thretnet", form="recurrent")
    recurrent, _ = model.model.extend(TOKENS, model.model.init_state(1))
    assert torch.equal(model(TOKENS).logits, recurrent)
    assert not torch.equal(model.model(TOKENS), recurrent)


@torch.no_grad()
def test_prisme_takes_its_budget_for_a_call():
    model = wrapped("prisme")
    assert_near(model(TOKENS, max_budget=0).logits, model.model.backbone(TOKENS))
    assert not torch.allclose(model(TOKENS).logits, model.model.backbone(TOKENS))


@torch.no_grad()
def test_a_cache_can_be_cropped_anywhere_and_its_mask_can_change():
    model = wrapped("prisme")
    cache = model(torch.tensor([[3, 1, 9, 9]])).cache
    masked = copy.deepcopy(cache)
    cache.crop(-2)
    expected = model(TOKENS).logits[:, 2:]
    assert_near(model(TOKENS[:, 2:], past_key_values=cache).logits, expected)
    mask = torch.tensor([[1, 1, 0, 0, 1, 1]])
    assert_near(model(TOKENS[:, 2:], mask, cache=masked).logits, expected)


@torch.no_grad()
def test_a_refused_call_leaves_the_cache_as_it_was():
    model = wrapped("prizma")
    cache = model(TOKENS[:, :2]).cache
    with pytest.raises(ValueError, match="holds 99"):
        model(torch.tensor([[99]]), cache=cache)
    assert_near(model(TOKENS[:, 2:], cache=cache).logits, model(TOKENS).logits[:, 2:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_ids": None, "inputs_embeds": torch.ones(1, 4, 12)}, "support inputs_embeds"),
        ({"output_hidden_states": True}, "support output_hidden_states"),
        ({"seq_idx": TOKENS}, "support seq_idx"),
        ({"max_budget": 0}, "support max_budget"),
        ({"position_ids": torch.tensor([[0, 1, 0, 1]])}, "packed sequences a row each"),
        ({"attention_mask": torch.tensor([[1, 1, 2, 2]])}, "only 0 and 1"),
        ({"attention_mask": torch.ones(1, 1, 4, 4)}, r"must have shape \[1, 4\]"),
        ({"labels": TOKENS[:, 1:]}, r"labels must have shape \[1, 4\]"),
        ({"cache": DynamicCache()}, "support a DynamicCache"),
    ],
)
def test_what_it_cannot_honour_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        wrapped("prizma")(**{"input_ids": TOKENS, **arguments})


def test_changes_that_would_not_take_effect_are_refused():
    model = wrapped("prisme")
    with pytest.raises(ValueError, match="does not support activation checkpointing"):
        model.activation_checkpointing_enable()
    with pytest.raises(ValueError, match="does not support resizing"):
        model.resize_token_embeddings(99)
    model.config.cost_weight = 0.5
    with pytest.raises(ValueError, match="pass cost_weight to from_pretrained"):
        model(TOKENS)
