"""A real-coded genetic algorithm."""

import torch
from torch import Tensor

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import Stateful
from deepbelief.optimizers.ask_tell import AskTell, checked_start, default_population

# Above 0.366 a blend spreads the population, and genes that do not affect the fitness grow until they overflow.
_REACH = 0.36
_GENES_AT_ONCE = 2**18  # on the CPU, where larger temporaries leave the cache and must be paged in


class Genetic(AskTell, Stateful):
    """Tournament selection, blend crossover (BLX-0.36), Gaussian mutation and elitism.

    The first population is `mean` and draws from N(mean, sigma^2). The elite pass on unchanged, and are scored
    again with every generation, so the objective may be noisy. `mutation_rate` is per gene.
    """

    def __init__(
        self,
        mean: Tensor,
        sigma: float,
        population_size: int | None = None,
        seed: int = 0,
        *,
        crossover_rate: float = 0.9,
        mutation_rate: float = 0.01,
        mutation_std: float = 0.1,
        tournament_size: int = 3,
        n_elite: int = 2,
    ) -> None:
        self.champion = checked_start(mean, sigma, population_size)
        size = population_size or 3 * default_population(len(mean))
        if n_elite >= size:
            raise ValueError(f"n_elite={n_elite} leaves no room for offspring in a population of {size}.")
        self.noise = Noise(seed, self.champion.device)
        self.population = self.noise.normal((size, len(mean)), self.champion.dtype).mul_(sigma).add_(self.champion)
        self.population[0] = self.champion
        self.crossover_rate, self.mutation_rate, self.mutation_std = crossover_rate, mutation_rate, mutation_std
        self.tournament_size, self.n_elite = tournament_size, n_elite

    @property
    def best(self) -> Tensor:
        return self.champion

    def ask(self) -> Tensor:
        return self.population

    def tell(self, values: Tensor) -> None:
        size, noise = len(self.population), self.noise
        order = torch.as_tensor(values, device=noise.device).argsort()
        self.champion = self.population.index_select(0, order[:1])[0]
        first, second = order[noise.integers(size, (2, size, self.tournament_size)).amin(-1)]
        first[: self.n_elite] = second[: self.n_elite] = order[: self.n_elite]
        second = torch.where(noise.uniform((size,)) < self.crossover_rate, second, first)

        offspring = self.population.index_select(0, first)
        at_once = max(_GENES_AT_ONCE // offspring.shape[1], 1) if offspring.is_cpu else size
        for children, mates in zip(offspring.split(at_once), second.split(at_once), strict=True):
            # Each gene is uniform on its parents' interval, widened at both ends.
            blend = noise.signed_bytes(children.shape).to(children.dtype).add_(0.5).mul_((1 + 2 * _REACH) / 256)
            children.lerp_(self.population.index_select(0, mates), blend.add_(0.5))
        self.population = offspring
        genes = self.population[self.n_elite :].view(-1)
        n_mutations = int(self.mutation_rate * len(genes) + 0.999)
        changes = noise.normal((n_mutations,), genes.dtype)
        genes.index_add_(0, noise.integers(len(genes), (n_mutations,)), changes, alpha=self.mutation_std)
