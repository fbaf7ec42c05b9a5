"""What it takes a node to run the model: its batches, the base model and the cached prefix."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

import numpy as np
import torch
from numpy.typing import NDArray

from wattflower.config.train import Train
from wattflower.data.samples import FederatedDataset, Samples
from wattflower.models.builder import Model
from wattflower.models.pretrained_networks import count_tokens
from wattflower.seeds import Purpose, create_generator
from wattflower.simulation.cost_model import TrainingWork
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.ledger import CLOUD_NODE, Activity, Nodes
from wattflower.simulation.timeline import RoundTimeline
from wattflower.simulation.workload import (
    Lengths,
    SampleLengths,
    count_batches,
    count_inference_samples,
)
from wattflower.training.batching import Shard, create_schedule

#: Checkpoints store the values.
Cache = IntEnum("Cache", ["base_model", "shard_prefix", "cloud_prefix", "scoring_prefix"], start=0)


def measure_lengths(
    model: Model, dataset: FederatedDataset, scoring_samples: Samples
) -> SampleLengths | None:
    """Return None if the cost of `model` is the same for every batch."""
    if not (model.profile.fitted_profiles or model.profile.has_constant_prefix):
        return None
    shard_lengths = [count_tokens(shard.x) for shard in dataset.shards]
    return SampleLengths(shard_lengths, count_tokens(scoring_samples.x))


class ModelWork:
    """Adds training and scoring to a timeline, after any work that a node does only once."""

    def __init__(self, environment: SimulatedEnvironment, shard_sizes: Nodes) -> None:
        self._environment, self._shard_sizes = environment, shard_sizes
        self._lengths, self._workload = environment.sample_lengths, environment.workload
        self._has_token_batches = (
            bool(environment.profile.fitted_profiles) and not self._workload.caches_prefix
        )
        self.cached: NDArray[np.int64] = np.zeros((len(Cache), len(shard_sizes)), np.int64)
        """For each `Cache` and node, 1 if it is filled, or for scoring its number of samples."""

    def create_token_work(self, train: Train) -> TrainingWork | None:
        """Return the first round of every node, if costs depend on the token count."""
        if not self._has_token_batches:
            return None
        return self._create_training_work(0, dict.fromkeys(range(len(self._shard_sizes)), train))

    def add_training(
        self, timeline: RoundTimeline, round_index: int, trainings: Mapping[int, Train]
    ) -> TrainingWork:
        nodes = np.fromiter(trainings, np.int64)
        self._add_base_download(timeline, nodes)
        if self._workload.caches_prefix and len(new := self._find_new(Cache.shard_prefix, nodes)):
            counts = count_inference_samples(self._get_shard_lengths(new))
            self.cached[Cache.shard_prefix, new] = timeline.add_prefix(Activity.train, new, counts)
        timeline.add_training(nodes, work := self._create_training_work(round_index, trainings))
        return work

    def add_cloud_training(
        self, timeline: RoundTimeline, round_index: int, clients: Nodes, train: Train
    ) -> None:
        work = TrainingWork.from_trainings([train], [int(self._shard_sizes[clients].sum())])
        if self._has_token_batches:
            lengths = np.concatenate(self._get_shard_lengths(clients))
            work = self._split_by_length(work, round_index, {CLOUD_NODE: train}, [lengths])
        if self._workload.caches_prefix and len(new := self._find_new(Cache.cloud_prefix, clients)):
            timeline.add_cloud_prefix(count_inference_samples(self._get_shard_lengths(new)))
            self.cached[Cache.cloud_prefix, new] = 1
        timeline.add_cloud_training(work)

    def add_scoring(self, timeline: RoundTimeline, nodes: Nodes, sample_count: int) -> None:
        self._add_base_download(timeline, nodes)
        if not self._lengths:
            timeline.add_inference(nodes, sample_count)
            return
        lengths, cached_counts = (
            self._lengths.scoring[:sample_count],
            self.cached[Cache.scoring_prefix],
        )
        if self._workload.caches_prefix and len(new := nodes[cached_counts[nodes] < sample_count]):
            counts = count_inference_samples([lengths[n:] for n in cached_counts[new]])
            cached_counts[new[timeline.add_prefix(Activity.evaluate, new, counts)]] = sample_count
        timeline.add_inference(nodes, sample_count, count_inference_samples([lengths]))

    def _create_training_work(
        self, round_index: int, trainings: Mapping[int, Train]
    ) -> TrainingWork:
        sizes = self._shard_sizes[list(trainings)].tolist()
        work = TrainingWork.from_trainings(trainings.values(), sizes)
        if not self._has_token_batches:
            return work
        lengths = self._get_shard_lengths(trainings)
        return self._split_by_length(work, round_index, trainings, lengths)

    def _add_base_download(self, timeline: RoundTimeline, nodes: Nodes) -> None:
        has_base_model = self._environment.profile.frozen_bytes
        if has_base_model and len(new := self._find_new(Cache.base_model, nodes)):
            self.cached[Cache.base_model, new] = timeline.add_base_download(new)

    def _find_new(self, cache: Cache, nodes: Nodes) -> Nodes:
        return np.compress(self.cached[cache, nodes] == 0, nodes)

    def _get_shard_lengths(self, nodes: Iterable[int]) -> list[Lengths]:
        assert self._lengths
        return [self._lengths.shards[node] for node in nodes]

    def _split_by_length(
        self,
        work: TrainingWork,
        round_index: int,
        trainings: Mapping[int, Train],
        node_lengths: Sequence[Lengths],
    ) -> TrainingWork:
        """Draw the batches that the workers will draw."""
        batches = []
        for (node, train), lengths in zip(trainings.items(), node_lengths, strict=True):
            rng = create_generator(self._environment.seed, Purpose.DATA_ORDER, round_index, node)
            values = torch.from_numpy(lengths)
            schedule = create_schedule(Shard(values, values), train, rng, False)
            batches.append((lengths[schedule.indices], schedule.sizes))
        by_length = {
            length: TrainingWork(sample_counts, step_counts, work.update_pass_counts)
            for length, (sample_counts, step_counts) in count_batches(batches).items()
        }
        return work._replace(by_length=by_length)
