"""The assignment of jobs to threads and cores."""

from contextlib import closing
from threading import Event

import torch

from wattflower.training.thread_pool import ThreadPool, partition_by_cost


def test_partition_assigns_longest_job_to_least_loaded_group():
    assert partition_by_cost([2, 7, 3, 4], 2) == [[1, 0], [3, 2]]
    assert partition_by_cost([5], 4) == [[0]]


def test_remainder_job_uses_all_cores_and_other_jobs_use_one():
    thread_counts, initial_state = {}, torch.get_num_threads()
    with closing(ThreadPool(2)) as pool:
        pool.run_jobs(
            lambda _, job: thread_counts.update({job: torch.get_num_threads()}),
            [1] * 5,
            2,
            use_idle_cores=True,
        )
    assert thread_counts == {0: 2, 1: 1, 2: 1, 3: 1, 4: 1}
    assert torch.get_num_threads() == initial_state


def test_dynamic_scheduling_bypasses_blocked_thread():
    thread_by_job, last_job_done = {}, Event()

    def run_job(thread_index, job):
        thread_by_job[job] = thread_index
        if job == 0:
            assert last_job_done.wait(30)
        elif job == 5:
            last_job_done.set()

    with closing(ThreadPool(2)) as pool:
        pool.run_jobs(run_job, [6, 5, 4, 3, 2, 1], 2, dynamic=True)
    assert [thread_by_job[job] != thread_by_job[0] for job in range(1, 6)] == [True] * 5
