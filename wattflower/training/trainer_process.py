"""Child processes that train for a worker's threads, so that these share no GIL and no generator.

A child computes exactly what its thread would. If it fails, the thread repeats the job itself, so
neither the weights nor an error message depend on where a job ran.
"""

import os
import pickle
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from functools import cache
from subprocess import DEVNULL, Popen
from time import process_time
from typing import Any, NamedTuple

import cloudpickle
import torch
from torch import Tensor

from wattflower.config.registry import file_modules
from wattflower.config.train import Train
from wattflower.errors import format_error, log_warning
from wattflower.meters.process_usage import PROCESS_CLOCK
from wattflower.system.memory import PROCESS_BYTES, get_free_bytes
from wattflower.training.compute_device import CPU
from wattflower.training.jobs import WorkerConfig
from wattflower.training.thread_pool import configure_allocator
from wattflower.training.trainers.base import Schedules, Trainer, TrainingContext

_MODEL_COPY_COUNT = 8  # In a child: two networks, two rows, gradients and an optimizer's state.


# Messages are plain tuples, because this module is `__main__` in a child.
class _Request(NamedTuple):
    trainer_class: type[Trainer]
    thread_count: int
    initial: Tensor
    schedules: Schedules
    train: Train


class _Reply(NamedTuple):
    results: Tensor
    losses: Tensor
    start_time: float  # Of the child's CPU clock.
    end_time: float


class TrainerProcess:
    """The child exits when its socket closes, which includes the death of this process."""

    def __init__(self, pickled_config: bytes) -> None:
        connection, child_connection = socket.socketpair()
        descriptor, search_path = child_connection.fileno(), os.pathsep.join(map(str, sys.path))
        with connection, child_connection:
            # In its own session, the child finishes the round that Ctrl-C interrupts.
            self._process = Popen(
                [sys.executable, "-P", "-m", __name__, str(descriptor)],
                stdin=DEVNULL,
                env=os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
                pass_fds=[descriptor],
                start_new_session=True,
            )
            self._stream = connection.makefile("rwb")
        self._pending_bytes = pickled_config  # Sent with the first job, so starting never waits.
        self._cpu_seconds = 0.0

    def train_group(
        self,
        trainer_class: type[Trainer],
        initial: Tensor,
        results: Tensor,
        schedules: Schedules,
        train: Train,
    ) -> tuple[Tensor, float] | None:
        """Return the losses of `Trainer.train_group` and its CPU seconds, or None on failure."""
        if self._process.returncode is not None:
            return None
        request = _Request(trainer_class, torch.get_num_threads(), initial, schedules, train)
        try:
            self._stream.write(self._pending_bytes)
            self._pending_bytes = b""
            _write_message(self._stream, tuple(request))
            message = pickle.load(self._stream)
        except Exception as error:
            message = format_error(error)
        if isinstance(message, str):
            log_warning(f"A child process failed, so its thread trains instead. {message}")
            self.close()
            return None
        reply = _Reply(*message)
        results.copy_(reply.results)
        PROCESS_CLOCK.add_child_time(reply.end_time - self._cpu_seconds)
        self._cpu_seconds = reply.end_time
        return reply.losses, reply.end_time - reply.start_time

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):  # It flushes.
            self._stream.close()


class TrainerProcesses:
    """A child for each thread of a worker but the first, as far as memory and pickling allow."""

    def __init__(self, context: TrainingContext) -> None:
        self._context = context
        self._children: dict[int, TrainerProcess | None] = {}

    def start_children(self, thread_count: int) -> None:
        thread_indices = sorted(set(range(1, thread_count)) - self._children.keys())
        context = self._context
        self._children |= dict.fromkeys(thread_indices)
        if thread_indices and (pickled_config := _pickle_config(context.config)):
            value_count = 2 * context.config.batch_size * context.analysis.activation_count
            model_bytes = _MODEL_COPY_COUNT * len(pickled_config) + 4 * value_count
            capacity = int(get_free_bytes() / 2 / (PROCESS_BYTES + model_bytes))
            for index in thread_indices[: max(capacity, 0)]:
                self._children[index] = TrainerProcess(pickled_config)

    def get_child(self, thread_index: int) -> TrainerProcess | None:
        return self._children.get(thread_index)

    def close(self) -> None:
        for child in filter(None, self._children.values()):
            child.close()


def _pickle_config(config: WorkerConfig) -> bytes | None:
    """Return None if the model cannot be pickled."""
    with ExitStack() as stack, suppress(Exception):
        # A child cannot import the modules that were loaded by path.
        for module in {module.__name__: module for module in file_modules}.values():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(config))
    return None


class _TensorPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Unlike a tensor, an array is written without a copy, and without the rest of its base."""
        return (torch.from_numpy, (value.numpy(),)) if type(value) is Tensor else NotImplemented


def _write_message(stream: Any, message: tuple[object, ...] | str) -> None:
    _TensorPickler(stream, protocol=5).dump(message)
    stream.flush()


def _serve_requests(stream: Any) -> None:
    configure_allocator()
    torch.set_num_threads(1)
    config: WorkerConfig = pickle.load(stream)
    context = TrainingContext(config, CPU)
    get_trainer = cache(lambda trainer_class: trainer_class(context))
    while True:
        trainer_class, thread_count, initial, schedules, train = _Request(*pickle.load(stream))
        start_time, results = process_time(), torch.empty(initial.shape)
        torch.set_num_threads(thread_count)
        with CPU.seed_rng(schedules[0].seed):
            losses = get_trainer(trainer_class).train_group(initial, results, schedules, train)
        _write_message(stream, tuple(_Reply(results, losses, start_time, process_time())))


def _run_child(descriptor: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A batch scheduler sends it to the whole job.
    with suppress(OSError), socket.socket(fileno=descriptor).makefile("rwb") as stream:
        try:
            _serve_requests(stream)
        except Exception as error:
            _write_message(stream, format_error(error))


if __name__ == "__main__":
    _run_child(int(sys.argv[1]))
