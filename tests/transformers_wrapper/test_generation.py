import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.lm.grading import outcomes
from tests.transformers_wrapper.wrapped import ARCHITECTURES, ROWS, assert_near, padded, wrapped

PROMPT = torch.tensor([[3, 1, 4]])
DETAILS = {"return_dict_in_generate": True, "output_logits": True}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_decoding_is_the_models_own(architecture, side):
    model, batch = wrapped(architecture), padded(ROWS, side)
    own = model.model.generate(batch["input_ids"], 4, mask=batch["attention_mask"] == 1)
    assert torch.equal(model.generate(**batch, max_new_tokens=4), own)


@pytest.mark.parametrize(
    "options",
    [{"use_cache": False}, {"prompt_lookup_num_tokens": 2}, {"prefill_chunk_size": 2}],
    ids=str,
)
def test_other_ways_of_greedy_decoding_agree(options):
    model, prompt = wrapped("prizma"), PROMPT.repeat(1, 2)
    expected = model.model.generate(prompt, 8)
    assert torch.equal(model.generate(prompt, max_new_tokens=8, **options), expected)


@pytest.mark.parametrize("options", [{"do_sample": True}, {"num_beams": 3}], ids=str)
def test_several_continuations_of_a_returned_cache_are_those_of_the_whole_rows(options):
    model, batch, results = wrapped("prisme"), padded(ROWS), []
    first, turn = model.generate(**batch, max_new_tokens=2, **DETAILS), padded([[1, 2], [3], [4]])
    tokens = torch.cat([first.sequences, turn["input_ids"]], 1)
    mask = torch.cat([batch["attention_mask"], torch.ones(3, 2), turn["attention_mask"]], 1)
    options = {"max_new_tokens": 3, "num_return_sequences": 2, **options, **DETAILS}
    for cache in (first.cache, None):
        torch.manual_seed(0)
        results.append(model.generate(tokens, attention_mask=mask, cache=cache, **options))
    assert results[0].sequences.shape == (6, 12)
    assert torch.equal(results[0].sequences, results[1].sequences)
    assert_near(results[0].logits, results[1].logits)


def test_a_cache_of_other_tokens_and_a_static_one_are_refused():
    model = wrapped("prizma")
    with pytest.raises(ValueError, match="must be the cache's tokens"):
        model.generate(PROMPT, cache=model(PROMPT[:, 1:]).cache, max_new_tokens=1)
    with pytest.raises(ValueError, match="cache_implementation='static'"):
        model.generate(PROMPT, cache_implementation="static", max_new_tokens=1)


def test_prisme_generates_at_the_budget_of_the_call():
    model = wrapped("prisme")
    output = model.generate(PROMPT, max_new_tokens=3, max_budget=0, **DETAILS)
    assert_near(torch.cat(output.logits), model.model.backbone(output.sequences)[0, 2:-1])


@pytest.mark.parametrize(
    ("options", "filler"),
    [({}, 0), ({"pad_token_id": 7}, 7), ({"num_beams": 2}, 0), ({"use_cache": False}, 0)],
    ids=str,
)
def test_thretnet_stops_each_row_at_its_third_eor(options, filler):
    batch = padded([[3, 0, 4, 0], [5]])  # its pads look like EORs
    eager_for_eors = {"sequence_bias": [[[0], 1e3]], "max_new_tokens": 9}
    rows = wrapped("thretnet").generate(**batch, **eager_for_eors, **options)
    assert rows[:, 4:].tolist() == [[0, filler, filler], [0, 0, 0]]


def test_thretnets_drafts_stop_at_the_third_eor_and_no_sooner():
    model = wrapped("thretnet", form="recurrent")
    options = {"sequence_bias": [[[0], 1e3]], "max_new_tokens": 9}
    for drafts in ({"assistant_model": model}, {"prompt_lookup_num_tokens": 3}):
        rows = model.generate(torch.tensor([[3, 0, 3]]), **drafts, **options)
        assert rows.tolist() == [[3, 0, 3, 0, 0]]


def test_thretnet_takes_no_eor_for_a_pad_and_no_prompt_that_has_ended():
    model, prompt = wrapped("thretnet", pad_token_id=0), torch.tensor([[3, 0, 4]])
    output = model.generate(prompt, max_new_tokens=1, **DETAILS)
    assert_near(output.logits[0], model.model(prompt)[:, -1])
    with pytest.raises(ValueError, match="its row has ended"):
        model.generate(prompt.repeat(1, 3), max_new_tokens=1)


def test_a_pipeline_continues_texts_of_unequal_length(tmp_path):
    words = Tokenizer(models.WordLevel({str(number): number for number in range(11)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0")
    model = wrapped("prizma")
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    pipeline = transformers.pipeline("text-generation", str(tmp_path))
    options = {"max_new_tokens": 3, "do_sample": False, "return_tensors": True}
    found = pipeline(["3 1 4", "5"], batch_size=2, **options)
    for (result,), prompt in zip(found, ([3, 1, 4], [5]), strict=True):
        expected = model.model.generate(torch.tensor([prompt]), 3)[0, -3:].tolist()
        assert result["generated_token_ids"][-3:] == expected


@pytest.mark.parametrize(
    ("architecture", "clauses"),
    [
        ("prizma", ("cache.rollback", "cache.resize", "cache.padded-turn", "generate.assisted*")),
        ("prisme", ("cache.fork", "generate.beams", "generate.chunked-batch")),
        ("thretnet", ("generate.greedy",)),
    ],
)
def test_a_saved_folder_passes_lm(architecture, clauses, tmp_path):
    wrapped(architecture).save_pretrained(tmp_path)
    target = "seqconform.impls.third_party.transformers_lm"
    found = outcomes(target, *clauses, model=str(tmp_path))
    assert set(found.values()) == {"pass"}, found
