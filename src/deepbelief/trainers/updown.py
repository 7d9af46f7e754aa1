"""Up-down, or contrastive wake-sleep, fine-tuning of a DBN (Hinton, Osindero and Teh 2006)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from deepbelief.engine.loop import Budget, Clock, Learner, Run
from deepbelief.engine.rows import Rows
from deepbelief.kernels.products import outer_sum
from deepbelief.models.belief_net import BeliefNet
from deepbelief.models.layer import down_through, up_through
from deepbelief.optimizers.descent import AdamW, one_cycle
from deepbelief.trainers.base import Task
from deepbelief.trainers.contrastive import PCD, PersistentLearner

_RATE = 1e-3


class UpDown(Learner):
    """The top RBM learns by persistent CD from the wake phase's states, and its chains start the sleep phase."""

    def __init__(self, net: BeliefNet, probes: Sequence[Tensor], batch_size: int, run: Run) -> None:
        self.net, self.probe, self.ranks, self.noise = net, probes[0], run.ranks, run.noise(per_rank=True)
        top_probe = torch.cat([net.sample_up(probes[0], run.noise())[-1], *probes[1:]], 1)
        settings = PCD(k=3, learning_rate=_RATE)
        self.top = PersistentLearner(settings, Task(net.top, top_probe, batch_size, run, is_warm=True))
        generative = [tensor for layer in net.generative for tensor in (layer.weights, layer.visible_bias)]
        recognition = [tensor for layer in net.recognition for tensor in (layer.weights, layer.hidden_bias)]
        self.optimizer = AdamW(generative + recognition)

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        net, gradients = self.net, []
        awake = net.sample_up(batch[0], self.noise)
        self.top.step([torch.cat([awake[-1], *batch[1:]], 1)], clock)
        asleep = [self.top.chains.states[0][:, : awake[-1].shape[1]]]
        for layer in reversed(net.generative):
            asleep.insert(0, layer.sample_visible(asleep[0], self.noise))
        for layer, below, above in zip(net.generative, awake, awake[1:], strict=False):
            error = layer.down(above).sub_(below).div_(len(below))
            gradients += [outer_sum(error, above), error.sum(0)]
        for layer, below, above in zip(net.recognition, asleep, asleep[1:], strict=False):
            error = layer.up(below).sub_(above).div_(len(below))
            gradients += [outer_sum(below, error), error.sum(0)]
        rate = _RATE * one_cycle(clock.progress or 0.0, 0.02)
        self.optimizer.step(self.ranks.average_(gradients), rate, share=clock.share)

    def end_epoch(self) -> dict[str, float]:
        reconstruction = down_through(self.net.generative, up_through(self.net.recognition, self.probe))
        return {"reconstruction_error": float((reconstruction - self.probe).square().sum(1).mean())}


def up_down(net: BeliefNet, sources: Sequence[Rows], epochs: int, batch_size: int, run: Run) -> BeliefNet:
    """Return a tuned copy with untied weights. `sources` are the rows and, if the net has them, their label units."""
    net = net.to(run.device, copy=True)
    probes = [source.take(sources[0].probe_index()) for source in sources]
    run.train(UpDown(net, probes, batch_size, run), sources, Budget(epochs), batch_size, {"stage": "updown"})
    return net
