"""The `Worker`, which holds client shards and trains them on its CPU cores or its GPU."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from math import isfinite
from time import thread_time

import torch
from torch import Tensor

from wattflower.data.samples import Samples
from wattflower.errors import RunError, format_client, format_run_error
from wattflower.meters.process_usage import PROCESS_CLOCK
from wattflower.models.weights import Weights
from wattflower.seeds import Purpose, create_generator, derive_seed
from wattflower.training.batching import BatchSchedule, Shard, create_schedule, wrap_as_tensor
from wattflower.training.compute_device import initialize_device, prefer_deterministic_kernels
from wattflower.training.job_splitting import JobPart, run_parts, split_jobs
from wattflower.training.jobs import TrainingJob, TrainingResult, WorkerConfig
from wattflower.training.logit_adjustment import shift_output_bias
from wattflower.training.loss_state import LossState, LossStateLoader
from wattflower.training.sample_results import SampleResults
from wattflower.training.task import Task
from wattflower.training.thread_pool import ThreadPool, configure_allocator, limit_torch_threads
from wattflower.training.trainer_process import TrainerProcesses
from wattflower.training.trainers.autograd import AutogradTrainer
from wattflower.training.trainers.base import Schedules, TrainingContext
from wattflower.training.trainers.selection import JobGroup, JobGrouper, can_split_jobs

type Jobs = Sequence[TrainingJob]
type TrainingOutput = tuple[Weights, list[TrainingResult]]
#: Trains a group of jobs from the rows of the first tensor into the rows of the second.
type TrainFunction = Callable[[Tensor, Tensor], None]


class Worker:
    def __init__(
        self, config: WorkerConfig, shards: Mapping[int, Samples], core_count: int
    ) -> None:
        configure_allocator()
        device = initialize_device(config.device)
        self._config, self._device = config, device.name
        self._context = context = TrainingContext(config, device)
        self._pool = ThreadPool(1 if device.is_gpu else core_count)
        self._get_trainer = cache(lambda trainer_class, _thread_index: trainer_class(context))
        self._get_shard = cache(lambda client: Shard.from_samples(shards[client], device.name))
        self._buffers: dict[tuple[str, int], Tensor] = {}
        self._loss_state_loader: LossStateLoader | None = None
        self._processes = TrainerProcesses(context)
        self._grouper = JobGrouper(context, self._pool.core_count)

    @property
    def task(self) -> Task:
        return self._config.task

    def set_loss_state(self, state: LossState) -> None:
        if strategy := getattr(self._config.loss, "__self__", None):
            self._loss_state_loader = self._loss_state_loader or LossStateLoader(strategy)
            self._loss_state_loader.load(state)

    # Outside the pool, torch must not start intra-op threads: they would spin on the same cores.
    @limit_torch_threads(1)
    def train_and_sum(self, round_index: int, model: Weights, jobs: Jobs) -> TrainingOutput:
        """Train each client from `model`, and return the weighted sum of the trained models.

        Each thread keeps one partial sum, so memory does not grow with the number of `jobs`.
        """
        initial, sums = wrap_as_tensor(model, self._device), {}

        def run_group(thread_index: int, group: Jobs, train: TrainFunction) -> None:
            if thread_index not in sums:
                sums[thread_index] = self._get_buffer("sum", thread_index, 1)[0].zero_()
            rows = self._get_buffer("results", thread_index, len(group))
            train(initial.expand_as(rows), rows)
            weights = self._upload_values([job.weight for job in group], torch.float32)
            sums[thread_index].addmv_(rows.T, weights)

        results = self._run_jobs(round_index, jobs, run_group, get_initial=lambda _: initial)
        total = torch.zeros_like(initial)
        for thread_index in sorted(sums):
            total += sums[thread_index]
        if total.is_cuda:  # Page-locked memory spares a staging copy, here and in the next upload.
            total = torch.empty_like(total, device="cpu", pin_memory=True).copy_(total)
        return total.numpy(), results

    @limit_torch_threads(1)
    def train_per_client(self, round_index: int, model: Weights, jobs: Jobs) -> TrainingOutput:
        """Train each client from `model`, and return one row of weights per job."""
        initial = wrap_as_tensor(model, self._device)
        models = initial.new_empty(len(jobs), len(initial))
        row_indices = {job.client: index for index, job in enumerate(jobs)}
        arrays = {id(array): array for job in jobs if (array := job.initial_weights) is not None}
        own_models = {key: wrap_as_tensor(array, self._device) for key, array in arrays.items()}

        def get_initial(job: TrainingJob) -> Tensor:
            return own_models.get(id(job.initial_weights), initial)

        def run_group(thread_index: int, group: Jobs, train: TrainFunction) -> None:
            rows = self._get_buffer("results", thread_index, len(group))
            if own_models:
                torch.stack([get_initial(job) for job in group], out=rows)
            train(rows if own_models else initial.expand_as(rows), rows)
            models[self._upload_values([row_indices[job.client] for job in group])] = rows

        results = self._run_jobs(round_index, jobs, run_group, get_initial=get_initial)
        return models.cpu().numpy(), results

    def train_on_samples(
        self, round_index: int, model: Weights, job: TrainingJob, samples: Samples
    ) -> tuple[Weights, TrainingResult]:
        """Train `model` with all cores on `samples`, instead of on a stored shard."""
        row = torch.tensor(model, device=self._device)[None]
        shards = [Shard.from_samples(samples, self._device)]
        [result] = self._run_jobs(round_index, [job], lambda _, __, train: train(row, row), shards)
        return row[0].cpu().numpy(), result

    @limit_torch_threads(1)
    def evaluate_model(
        self, model: Weights, samples: Samples, is_final: bool = False
    ) -> SampleResults:
        weights = torch.tensor(model, device=self._device)
        shard = Shard.from_samples(samples, self._device)
        chunk_size = -(-len(shard) // self._count_evaluation_threads(len(shard) // 4))
        pairs = [(weights, shard[i : i + chunk_size]) for i in range(0, len(shard), chunk_size)]
        return SampleResults.concatenate(self._evaluate_pairs(pairs, is_final))

    def close(self) -> None:
        self._pool.close()
        self._processes.close()
        self._get_trainer.cache_clear()

    def _upload_values(self, values: Sequence[float], dtype: torch.dtype = torch.int64) -> Tensor:
        """Copy `values` to the device without waiting for its queued work."""
        return torch.tensor(values, dtype=dtype).to(self._device, non_blocking=True)

    def _get_buffer(self, purpose: str, thread_index: int, row_count: int) -> Tensor:
        """Reuse memory, since allocating per client costs a large model as much as training."""
        if len(self._buffers.get(key := (purpose, thread_index), ())) < row_count:
            width = self._config.model.profile.parameter_count
            self._buffers[key] = torch.empty(row_count, width, device=self._device)
        return self._buffers[key][:row_count]

    def _evaluate_pairs(
        self, pairs: Sequence[tuple[Tensor, Shard]], is_final: bool
    ) -> list[SampleResults]:
        results: dict[int, SampleResults] = {}
        seed = derive_seed(self._config.seed, Purpose.EVALUATION)

        def evaluate_pair(thread_index: int, index: int) -> None:
            with self._make_reproducible(self._context.analysis.uses_rng_in_evaluation, seed):
                trainer: AutogradTrainer = self._get_trainer(AutogradTrainer, thread_index)
                results[index] = trainer.evaluate_weights(*pairs[index], is_final)

        costs = [len(shard) for _, shard in pairs]
        self._pool.run_jobs(evaluate_pair, costs, self._count_evaluation_threads(max(costs)))
        return [results[index] for index in range(len(pairs))]

    def _count_evaluation_threads(self, samples_per_job: int) -> int:
        analysis = self._context.analysis
        is_thread_safe = analysis.is_stateless and not analysis.uses_rng_in_evaluation
        is_compute_bound = self._context.is_compute_bound(samples_per_job // 4)
        return self._pool.core_count if is_thread_safe and is_compute_bound else 1

    def _run_jobs(
        self,
        round_index: int,
        jobs: Jobs,
        run_group: Callable[[int, Jobs, TrainFunction], None],
        shards: Sequence[Shard] = (),
        dynamic: bool = False,
        get_initial: Callable[[TrainingJob], Tensor] | None = None,
    ) -> list[TrainingResult]:
        """Train `jobs` in groups. `run_group` supplies each group's input and output rows.

        With `get_initial`, another thread may take a job's first steps.
        """
        shards = shards or [self._get_shard(job.client) for job in jobs]
        trains, sizes = [job.train for job in jobs], [len(shard) for shard in shards]
        groups = self._grouper.create_groups(trains, sizes)
        outputs: list[tuple[list[int], list[int], Tensor]] = []

        def train_part(thread_index: int, part: JobPart, initial: Tensor, rows: Tensor) -> Tensor:
            group = groups[part.job_index]
            clients = [(jobs[index], shards[index]) for index in group.indices]
            arguments = thread_index, round_index, group, part, clients, initial, rows
            outputs.append((group.indices, *self._train_clients(*arguments)))
            return rows

        def start_group(thread_index: int, part: JobPart) -> Tensor:
            assert get_initial
            model = get_initial(jobs[groups[part.job_index].indices[0]])
            return train_part(thread_index, part, model[None], torch.empty_like(model)[None])

        def finish_group(thread_index: int, part: JobPart, weights: Tensor | None = None) -> None:
            def train(initial: Tensor, rows: Tensor) -> None:
                train_part(thread_index, part, initial if weights is None else weights, rows)

            run_group(thread_index, [jobs[i] for i in groups[part.job_index].indices], train)

        def dispatch_group(thread_index: int, group_index: int) -> None:
            finish_group(thread_index, JobPart(group_index))

        costs = [sum(group.train.samples(sizes[i]) for i in group.indices) for group in groups]
        thread_count = min((group.thread_count for group in groups), default=1)
        use_idle_cores = self._context.is_compute_bound(self._config.batch_size)
        # A thread's copy of the network may carry state, such as a non-persistent buffer.
        dynamic = dynamic and all(group.trainer_class is not AutogradTrainer for group in groups)
        if any(group.uses_processes for group in groups):
            self._processes.start_children(min(thread_count, len(groups)))
        can_split = get_initial and groups and can_split_jobs(self._context, groups, costs)
        if can_split and (queues := split_jobs(costs, thread_count)):
            run_parts(self._pool, queues, start_group, finish_group)
        else:
            self._pool.run_jobs(dispatch_group, costs, thread_count, use_idle_cores, dynamic)
        # Reading a loss waits for the GPU, so it follows the launch of all groups.
        totals = [(0, 0.0)] * len(jobs)
        for indices, sample_counts, losses in outputs:
            for index, count, loss in zip(indices, sample_counts, losses.tolist(), strict=True):
                totals[index] = totals[index][0] + count, totals[index][1] + loss
        return [self._create_result(round_index, job, *totals[i]) for i, job in enumerate(jobs)]

    def _train_clients(
        self,
        thread_index: int,
        round_index: int,
        group: JobGroup,
        part: JobPart,
        clients: list[tuple[TrainingJob, Shard]],
        initial: Tensor,
        rows: Tensor,
    ) -> tuple[list[int], Tensor]:
        """Return each client's sample count, and its summed loss, which a GPU computes later."""
        start_time = thread_time()
        schedules = [part.slice_schedule(self._create_schedule(round_index, *c)) for c in clients]
        adjustment: AbstractContextManager[None] = nullcontext()
        if bias := self._context.get_shifted_bias(group.train):
            labels, strength = [shard.y for _, shard in clients], group.train.logit_adjustment
            adjustment, initial = shift_output_bias(bias, initial, rows, labels, strength), rows
        try:
            with adjustment:
                losses, child_seconds = self._train_group(
                    thread_index, group, initial, rows, schedules
                )
        except Exception as error:
            raise RunError(format_run_error(error, round_index, clients[0][0].client)) from error
        sample_counts = [len(schedule.indices) for schedule in schedules]
        cpu_seconds = child_seconds or (thread_time() - start_time) * torch.get_num_threads()
        seconds_per_sample = cpu_seconds / sum(sample_counts)
        for (job, _), sample_count in zip(clients, sample_counts, strict=True):
            PROCESS_CLOCK.attribute_cpu_time(job.client, sample_count * seconds_per_sample)
        return sample_counts, losses

    def _train_group(
        self, thread_index: int, group: JobGroup, initial: Tensor, rows: Tensor, batches: Schedules
    ) -> tuple[Tensor, float]:
        """Return the summed losses, and the CPU seconds of a child process that computed them."""
        arguments = initial, rows, batches, group.train
        child = self._processes.get_child(thread_index) if group.uses_processes else None
        if child and (output := child.train_group(group.trainer_class, *arguments)):
            return output
        with self._make_reproducible(self._context.needs_global_rng, batches[0].seed):
            return self._get_trainer(group.trainer_class, thread_index).train_group(*arguments), 0

    def _create_schedule(self, round_index: int, job: TrainingJob, shard: Shard) -> BatchSchedule:
        seed, analysis, client = self._config.seed, self._context.analysis, job.client
        round_index = round_index if job.round_index is None else job.round_index
        rng = create_generator(seed, Purpose.DATA_ORDER, round_index, client)
        schedule = create_schedule(shard, job.train, rng, analysis.needs_two_samples)
        schedule = schedule._replace(optimizer_state=job.optimizer_state)
        if not analysis.uses_rng:
            return schedule
        return schedule._replace(seed=derive_seed(seed, Purpose.DROPOUT, round_index, client))

    def _create_result(
        self, round_index: int, job: TrainingJob, sample_count: int, total_loss: float
    ) -> TrainingResult:
        if not isfinite(total_loss):
            hint = "Check the strategy's loss, or lower" if self._config.loss else "Lower"
            raise RunError(
                f"{format_client(job.client)} diverged in round {round_index}: its loss is "
                f"{total_loss}. {hint} train.learning-rate."
            )
        mean_loss = total_loss / sample_count
        return TrainingResult(job.client, sample_count, mean_loss, job.optimizer_state)

    @contextmanager
    def _make_reproducible(self, uses_rng: bool, seed: int) -> Iterator[None]:
        device = self._context.device
        # The default kernels of a sequence of standard layers are deterministic, and faster.
        may_use_atomics = device.is_gpu and (self._config.loss or not self._context.analysis.layers)
        with (
            device.seed_rng(seed) if uses_rng else nullcontext(),
            prefer_deterministic_kernels() if may_use_atomics else nullcontext(),
        ):
            yield
