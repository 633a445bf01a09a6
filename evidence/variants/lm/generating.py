"""The tiny model with a generation of its own, as a library would have."""

import copy
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from evidence.variants.lm.hybrid import VOCAB, Hybrid, State

Prompts: TypeAlias = list[list[int]]
Generated: TypeAlias = tuple[Tensor, Tensor]  # tokens [R,N], and their log-probabilities [R,N,V]
_DRAFT = 3


class Generating(Hybrid):
    def padded(self, prompts: Prompts) -> Tensor:
        width = max(map(len, prompts))
        return torch.tensor([[-1] * (width - len(each)) + each for each in prompts])

    def prompted(self, prompts: Prompts) -> tuple[Tensor, State]:
        """The last logits [B,vocab] of each prompt, and the state."""
        tokens, state = self.padded(prompts), self.init_state(len(prompts))
        return self.extend_padded(tokens.clamp(min=0), tokens >= 0, state)[0][:, -1], state

    def decoded(self, logits: Tensor, state: State, count: int) -> Generated:
        """It leaves the last token unconsumed."""
        scores = [logits]
        while len(scores) < count:
            scores.append(self.step(scores[-1].argmax(-1, keepdim=True), state)[0][:, 0])
        return _greedy(torch.stack(scores, 1))

    def generate_greedy(self, prompts: Prompts, new_tokens: int) -> Generated:
        return self.decoded(*self.prompted(prompts), new_tokens)

    def generate_static(self, prompts: Prompts, new_tokens: int) -> Generated:
        return self.generate_greedy(prompts, new_tokens)

    def generate_chunked(self, prompts: Prompts, new_tokens: int, chunk: int) -> Generated:
        state = self.init_state(len(prompts))
        for tokens in self.padded(prompts).split(chunk, 1):
            logits = self.extend_padded(tokens.clamp(min=0), self.chunk_mask(tokens), state)[0]
        return self.decoded(logits[:, -1], state, new_tokens)

    def chunk_mask(self, tokens: Tensor) -> Tensor:
        return tokens >= 0

    def generate_static_chunked(self, prompts: Prompts, new_tokens: int, chunk: int) -> Generated:
        return self.generate_chunked(prompts, new_tokens, chunk)

    def generate_turns(self, prompts: Prompts, new_tokens: int) -> Generated:
        return self._turns(prompts, new_tokens, self.decoded)

    def generate_assisted_turns(self, prompts: Prompts, new_tokens: int) -> Generated:
        return self._turns(prompts, new_tokens, self.drafted)

    def _turns(
        self, prompts: Prompts, new_tokens: int, decode: Callable[[Tensor, State, int], Generated]
    ) -> Generated:
        state, answers = self.init_state(1), list[Generated]()
        for prompt in prompts:
            unconsumed = self.unconsumed(answers[-1][0]) if answers else []
            logits = self.extend(torch.tensor([unconsumed + prompt]), state)[0]
            answers.append(decode(logits[:, -1], state, new_tokens))
        return _rows(answers)

    def unconsumed(self, answer: Tensor) -> list[int]:
        return answer[0, -1:].tolist()

    def generate_beams(self, prompts: Prompts, new_tokens: int, beams: int) -> Generated:
        return _rows([self._beams(prompt, new_tokens, beams) for prompt in prompts])

    def _beams(self, prompt: list[int], new_tokens: int, beams: int) -> Generated:
        logits, state = self.prompted([prompt])
        totals, tokens, scores = torch.zeros(1), torch.zeros(1, 0).long(), torch.zeros(1, 0, VOCAB)
        for _ in range(new_tokens):
            latest = logits.float().log_softmax(-1)
            totals, best = (totals[:, None] + latest).flatten().topk(beams)
            rows, chosen = best // VOCAB, (best % VOCAB)[:, None]
            tokens = torch.cat([tokens[rows], chosen], 1)
            scores = torch.cat([scores, latest[:, None]], 1)[rows]
            logits = self.step(chosen, self.follow_beams(state, rows))[0][:, 0]
        return tokens, scores

    def follow_beams(self, state: State, rows: Tensor) -> State:
        return self.select(state, rows)

    def generate_assisted(self, prompts: Prompts, new_tokens: int) -> Generated:
        return self.drafted(*self.prompted(prompts), new_tokens)

    def drafted(self, logits: Tensor, state: State, count: int) -> Generated:
        """As `decoded`. The drafts are the greedy tokens, with every fourth spoilt."""
        guesses = self.decoded(logits, copy.deepcopy(state), count)[0]
        guesses[:, 2::4] = (guesses[:, 2::4] + 1) % VOCAB
        scores = logits[:, None]
        while (done := scores.shape[1]) < count:
            guessed = guesses[:, done : min(done + _DRAFT, count - 1)]
            draft = torch.cat([scores[:, -1:].argmax(-1), guessed], 1)
            logits = self.extend(draft, self.begin_draft(state, draft.shape[1]))[0]
            accepted = int((logits[0, :-1].argmax(-1) == guessed[0]).cumprod(0).sum())
            scores = torch.cat([scores, logits[:, : 1 + accepted]], 1)
            if rejected := guessed.shape[1] - accepted:
                self.reject(state, rejected)
        return _greedy(scores)

    def reject(self, state: State, count: int) -> None:
        self.rollback_state(state, count)

    def generate_continuous(self, prompts: Prompts, new_tokens: int, slots: int) -> Generated:
        """It gives the chosen tokens' log-probabilities alone, as servers do."""
        scores = torch.zeros(len(prompts), new_tokens, VOCAB)
        waiting, done = list(range(len(prompts))), [0] * len(prompts)
        running, state, logits = list[int](), self.init_state(0), torch.zeros(0, VOCAB)
        while waiting or running:
            while waiting and len(running) < slots:
                latest, joining = self.prompted([prompts[waiting[0]]])
                state = self.merge_states(state, joining)
                running, logits = [*running, waiting.pop(0)], torch.cat([logits, latest])
            for request, row in zip(running, logits, strict=True):
                scores[request, min(done[request], new_tokens - 1)] = row
                done[request] += 1
            rows = [row for row, each in enumerate(running) if done[each] < new_tokens - each % 3]
            running, logits = [running[row] for row in rows], logits[rows]
            state = self.keep_running(state, torch.tensor(rows).long())
            if running:
                logits = self.step(logits.argmax(-1, keepdim=True), state)[0][:, 0]
        tokens, scores = _greedy(scores)
        return tokens, scores.gather(-1, tokens[..., None])

    def keep_running(self, state: State, rows: Tensor) -> State:
        return self.select(state, rows)


def _greedy(logits: Tensor) -> Generated:
    return logits.argmax(-1), logits.float().log_softmax(-1)


def _rows(each: list[Generated]) -> Generated:
    return torch.cat([tokens for tokens, _ in each]), torch.cat([scores for _, scores in each])
