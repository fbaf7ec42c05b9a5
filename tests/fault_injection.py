"""Runs with injected faults. Each process forks from a server that has preloaded the imports."""

import multiprocessing
import os
import resource
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

import kills
import torch

import wattflower
from wattflower.reporting import html_page

_FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


def start_process(function, *arguments):
    (process := kills.FORK_SERVER.Process(target=function, args=arguments)).start()
    return process


def run_demo(settings, output_directory):
    html_page.iterate_figure_specs = lambda _: []
    wattflower.run("demo", settings, out=output_directory, progress=False)


def inject_at_each_write(inject_fault, settings, directory):
    """Call `inject_fault` at the Nth file operation of the run in `directory`/N, for each N.

    The run in `directory`/0 has no fault. Return each other run's error message or exit code.
    """
    with ProcessPoolExecutor(1, kills.FORK_SERVER) as pool:
        return pool.submit(_run_all_injections, inject_fault, settings, directory).result()


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """Make every later write beyond a file's 200th byte fail."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))


def _run_all_injections(inject_fault, settings, directory):
    torch.set_num_threads(1)  # A forked child would wait for threads that it does not inherit.
    run_demo(settings, directory / "0")
    context, outcomes = multiprocessing.get_context("fork"), []
    for step in count(1):
        receiver, sender = context.Pipe(duplex=False)
        arguments = inject_fault, step, settings, directory / str(step), sender
        (process := context.Process(target=_run_with_fault, args=arguments)).start()
        process.join(30)
        assert process.exitcode is not None or process.kill(), f"The run timed out at step {step}."
        if (outcome := receiver.recv() if receiver.poll() else process.exitcode) == "no fault":
            break
        outcomes.append(outcome)
    return outcomes


def _run_with_fault(inject_fault, fault_step, settings, output_directory, sender):
    steps = count(1)

    def handle_audit_event(event, arguments):
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_write = event in _FILE_EVENTS and not is_read
        is_output = is_write and str(arguments[0]).startswith(str(output_directory))
        if is_output and next(steps) == fault_step:
            inject_fault()

    sys.addaudithook(handle_audit_event)
    try:
        run_demo(settings, output_directory)
    except (wattflower.InputError, wattflower.RunError) as error:
        sender.send(str(error))
    else:
        sender.send("no fault" if next(steps) <= fault_step else "finished")
