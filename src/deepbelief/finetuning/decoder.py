"""The stack's downward pass, kept at work during fine-tuning as a denoising loss on every layer."""

import torch
from torch import Tensor

from deepbelief.kernels.products import outer_sum, product
from deepbelief.kernels.state import Stateful
from deepbelief.models.network import Network
from deepbelief.optimizers.descent import AdamW

_UPPER_WEIGHT = 0.1  # of a hidden layer's loss, beside the inputs'. The ladder's authors also weigh those far less


class Decoder(Stateful):
    """A ladder (Rasmus et al. 2015): each layer's guess from above is blended with its own corrupted state.

    So a detail can bypass the layers above, which need keep only what helps to denoise. It serves a stack.
    """

    def __init__(self, lower: Network, rows: Tensor, inputs: Tensor) -> None:
        """Start from the transposed weights, as an RBM goes down. `inputs` are what `lower` gets for the `rows`."""
        self.weights, self.biases = [], []
        states = [rows, *lower.forward(inputs).means]
        for weights, below, above in zip(lower.weights, states, states[1:], strict=False):
            guesses, wanted = (values - values.mean(-2, True) for values in (product(above, weights.mT), below))
            gain = (guesses * wanted).sum((1, 2), True) / guesses.square().sum((1, 2), True).clamp(min=1e-12)
            self.weights.append((weights.mT * gain).contiguous())
            self.biases.append(below.mean(-2) - product(above, self.weights[-1]).mean(1))
        self.shares = [torch.zeros_like(bias) for bias in self.biases]  # of each unit's own state in the blend
        self.optimizer = AdamW(self.parameters)

    @property
    def parameters(self) -> list[Tensor]:
        return self.weights + self.biases + self.shares

    def gradients(
        self, clean: list[Tensor], corrupted: list[Tensor], weights: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Along each hidden layer's corrupted state, and along the decoder's parameters.

        The states begin with the inputs. The loss of a layer is half its squared error as a share of its variance,
        times each member's weight.
        """
        dtype, n_layers = corrupted[-1].dtype, len(self.weights)
        matrices, shares = [one.to(dtype) for one in self.weights], [one.to(dtype).unsqueeze(1) for one in self.shares]
        blends, gaps = [corrupted[-1]], list[Tensor]()
        for index in reversed(range(n_layers)):
            guess = product(blends[0], matrices[index], self.biases[index].to(dtype))
            gaps.insert(0, corrupted[index] - guess)
            blends.insert(0, guess.addcmul_(gaps[0], shares[index]))
        of_states, of_weights, of_biases, of_shares, passed = [], [], [], [], None
        for index in range(n_layers):
            sample = clean[index][..., :32, :].float()
            variation = (sample - sample.mean(-2, True)).square_().mean(-2, True).sum(-1, True) * clean[index].shape[-2]
            factor = weights * (_UPPER_WEIGHT if index else 1.0) / variation.clamp(min=1e-6)
            gradient = (blends[index] - clean[index]).mul_(factor.to(dtype))
            gradient = gradient if passed is None else gradient.add_(passed)
            of_shares.append((gradient * gaps[index]).sum(1))
            if index:
                of_states.append(gradient * shares[index])
            gradient.mul_(1 - shares[index])
            of_weights.append(outer_sum(blends[index + 1], gradient))
            of_biases.append(gradient.sum(1))
            passed = product(gradient, matrices[index].mT)
        assert passed is not None
        return [*of_states, passed], [one.float() for one in of_weights + of_biases + of_shares]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        self.optimizer.step(gradients, rate)
        for share in self.shares:
            share.clamp_(0, 1)
