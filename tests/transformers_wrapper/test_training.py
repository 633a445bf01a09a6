import copy

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from seqconform.transformers import SeqconformForCausalLM
from tests.transformers_wrapper.wrapped import ARCHITECTURES, ROWS, assert_near, padded, wrapped

DATA = [{"input_ids": row} for row in (*ROWS, [7, 8, 9, 1])]
TOKENS = torch.tensor([[3, 1, 0, 5, 0, 2]])


def collate(examples):
    batch = padded([each["input_ids"] for each in examples], "right", pad=-100)
    return {**batch, "labels": batch["input_ids"]}


def trainer(model, folder, **options):
    defaults = {"per_device_train_batch_size": 2, "learning_rate": 1e-2, "save_strategy": "no"}
    arguments = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **defaults | options)
    return Trainer(model, arguments, collate, train_dataset=DATA, eval_dataset=DATA)


class WithLoss(torch.nn.Module):
    """What a user writes to give Trainer a bare model."""

    def __init__(self):
        super().__init__()
        self.lm = wrapped("prizma").model

    def forward(self, input_ids, labels, attention_mask):
        logits = self.lm(input_ids.clamp(min=0))
        return {"loss": torch.nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:])}


def with_lora(model, **options):
    torch.manual_seed(0)
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2, **options))


@pytest.mark.parametrize(
    "build",
    [
        lambda: wrapped("prizma"),
        lambda: wrapped("prisme"),
        lambda: with_lora(wrapped("prizma"), target_modules="all-linear", lora_dropout=0.1),
        WithLoss,
    ],
    ids=["prizma", "prisme", "lora", "in a module of the user's"],
)
def test_a_resumed_run_equals_an_unbroken_one(build, tmp_path):
    options = {"max_steps": 3, "save_strategy": "steps", "save_steps": 1, "eval_strategy": "steps"}
    unbroken, resumed = (trainer(build(), tmp_path, eval_steps=1, **options) for _ in range(2))
    before = unbroken.evaluate()["eval_loss"]
    unbroken.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-1"))
    assert unbroken.evaluate()["eval_loss"] < before
    expected = unbroken.model.state_dict()
    torch.testing.assert_close(resumed.model.state_dict(), expected, rtol=0, atol=0)


def test_accumulated_batches_take_the_step_of_one_large_batch(tmp_path):
    found = []
    for size in (1, 4):
        batches = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 4 // size}
        run = trainer(wrapped("prizma"), tmp_path, max_steps=1, optim="sgd", **batches)
        found.append((run.train().training_loss, run.model.state_dict()))
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-6)
    assert_near(found[0][0], wrapped("prizma")(**collate(DATA)).loss.item())


def test_label_smoothing_still_predicts_the_next_token(tmp_path):
    run = trainer(wrapped("prizma"), tmp_path, label_smoothing_factor=1e-7)
    assert_near(run.evaluate()["eval_loss"], run.model(**collate(DATA)).loss.item())


@pytest.mark.parametrize(
    ("architecture", "targets"),
    [
        *((name, {"target_modules": "all-linear"}) for name in ARCHITECTURES),
        ("thretnet", {"target_modules": [], "target_parameters": ["reasoning.P_R", "R"]}),
    ],
    ids=[*ARCHITECTURES, "read heads"],
)
def test_a_lora_trains_acts_in_compiled_decoding_and_survives_saving_and_merging(
    architecture, targets, tmp_path
):
    base = wrapped(architecture)
    model = with_lora(copy.deepcopy(base), **targets)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    model(TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()
    model.save_pretrained(tmp_path)

    def decoded(model):
        options = {"max_new_tokens": 2, "return_dict_in_generate": True, "output_logits": True}
        return torch.cat(model.generate(input_ids=TOKENS, **options).logits)

    before, after = decoded(base), decoded(model.eval())
    assert (after - before).abs().amax(-1).min() > 1e-3
    loaded = peft.PeftModel.from_pretrained(base, tmp_path)
    assert torch.equal(decoded(loaded), after)
    merged = loaded.merge_and_unload().model
    own = type(merged).from_weights(merged.config, merged.state_dict())
    assert_near(decoded(SeqconformForCausalLM.from_model(own)), after)


def test_an_adapters_folder_finds_its_base_model(tmp_path):
    wrapped("prizma").save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model = with_lora(base, target_modules=["W_o"], init_lora_weights=False)
    model.save_pretrained(tmp_path / "lora")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "lora")
    assert_near(loaded(TOKENS).logits, model(TOKENS).logits)


@pytest.mark.parametrize(
    ("architecture", "targets"),
    [
        ("prizma", {"target_modules": ["conv"], "r": 12}),
        ("prisme", {"target_modules": ["slot_embed"]}),
        ("thretnet", {"target_modules": [], "target_parameters": ["classifier.weight"]}),
    ],
)
def test_an_adapter_that_would_not_act_is_refused(architecture, targets):
    model = peft.get_peft_model(wrapped(architecture), peft.LoraConfig(**targets))
    with pytest.raises(ValueError, match="reads without calling it"):
        model(TOKENS)
