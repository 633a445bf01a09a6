"""The training loop that all the examples share."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean

import torch
from torch import Tensor, nn

WARM_UP, COOL_DOWN = 0.1, 0.3  # the shares of the steps in which the rate rises and falls
REPORTS = 5


def train(
    name: str,
    model: nn.Module,
    next_loss: Callable[[], Tensor],
    steps: int,
    rate: float,
    own_rates: Mapping[str, float] | None = None,
) -> None:
    """Adam with gradients clipped to norm 1. `next_loss` draws a batch and returns its loss.

    `own_rates` replaces `rate` by the first of its keys that a parameter's name starts with.
    """
    by_rate = defaultdict(list)
    for key, parameter in model.named_parameters():
        own = (it for prefix, it in (own_rates or {}).items() if key.startswith(prefix))
        by_rate[next(own, rate)].append(parameter)
    groups = [{"params": parameters, "lr": lr} for lr, parameters in by_rate.items()]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / (WARM_UP * steps), 1, (steps - step) / (COOL_DOWN * steps)),
    )
    start, recent = time.process_time(), []
    for step in range(1, steps + 1):
        loss = next_loss()
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        optimizer.step()
        schedule.step()
        recent.append(loss.item())
        if step % max(steps // REPORTS, 1) == 0:
            print(
                f"{name}: step {step}, mean loss {fmean(recent):.3f}, gradient norm {norm:.3g}, "
                f"{time.process_time() - start:.0f} CPU seconds",
                flush=True,
            )
            recent.clear()
