"""Measure how training scales with one worker's cores: python benchmarks/cores.py

Each core trains the same number of equal shards. The same work in independent processes, which
share neither the GIL nor a model, shows the limit of the hardware.
"""

from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from multiprocessing import get_context
from statistics import median
from time import perf_counter

import joblib
import torch

import wattflower
from wattflower.runtime.input_cache import InputCache
from wattflower.training.jobs import TrainingJob
from wattflower.training.worker import Worker

CLIENTS_PER_CORE, ROUND_COUNT = 2, 4
SETTINGS = {
    "data.name": "synthetic",
    "data.shape": [1, 28, 28],
    "data.classes": 62,
    "data.samples": 450,
    "data.clients": 1,
    "model.name": "leaf-cnn",
    "train.epochs": 3,
    "train.batch-size": 32,
    "train.learning-rate": 0.01,
    "runtime.device": "cpu",
}
EXPERIMENT, CACHE = wattflower.load("demo", SETTINGS), InputCache()


def measure_throughput(thread_count: int, allows_processes: bool, barrier) -> float:
    """Return the samples per second of one worker, in its median round after the first."""
    config, [shard] = CACHE.get_worker_config(EXPERIMENT), CACHE.get_dataset(EXPERIMENT).shards
    config = replace(config, allows_processes=allows_processes)
    shards = dict.fromkeys(range(CLIENTS_PER_CORE * thread_count), shard)
    jobs = [TrainingJob(client, EXPERIMENT.train) for client in shards]
    weights, rates = config.model.get_initial_weights(), []
    with closing(Worker(config, shards, thread_count)) as worker:
        for round_index in range(ROUND_COUNT):
            barrier.wait()
            start_time = perf_counter()
            _, results = worker.train_and_sum(round_index, weights, jobs)
            rates.append(sum(r.sample_count for r in results) / (perf_counter() - start_time))
    return median(rates[1:])


def measure_total_throughput(
    process_count: int, thread_count: int, allows_processes: bool
) -> float:
    context = get_context("fork")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        arguments = thread_count, allows_processes, manager.Barrier(process_count)
        futures = [pool.submit(measure_throughput, *arguments) for _ in range(process_count)]
        return sum(future.result() for future in futures)


if __name__ == "__main__":
    # The forked processes inherit the cache, and must not inherit an OpenMP thread pool.
    torch.set_num_threads(1)
    CACHE.get_worker_config(EXPERIMENT)
    reference = measure_total_throughput(1, 1, False)
    print(f"One core trains {reference:,.0f} samples per second.\n")
    print("| Cores | Default | Only threads | Independent processes |\n|--:|--:|--:|--:|")
    for count in (2**power for power in range(1, joblib.cpu_count().bit_length())):
        setups = (1, count, True), (1, count, False), (count, 1, False)
        speedups = (f"{measure_total_throughput(*setup) / reference:.1f}x" for setup in setups)
        print(f"| {count} | {' | '.join(speedups)} |", flush=True)
