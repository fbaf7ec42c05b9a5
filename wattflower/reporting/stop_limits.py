"""The limit, if any, that stopped a run from consuming more energy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wattflower.reporting.result import Result

#: Keyed by prefixes of the stored `Summary.stopped`. A run that consumed every shard or that
#: deadlocked has no limit to raise: its result is final.
_KEY_BY_STOP_REASON = {
    "all rounds were run": "rounds",
    "the deadline passed": "stop.seconds",
    "the energy budget was spent": "stop.joules",
    "validation ": "stop.patience",
    "every battery was empty": "device.drains",
    "the trace ended": "network.trace",
}


def get_limit(run: "Result") -> str | None:
    """Return the limit's config key, a phrase for another cause, or None for a final result."""
    summary = run.summary
    if summary.status == "interrupted":
        return "an interruption"
    if summary.status == "failed":  # Resuming would repeat a divergence.
        return None if " diverged in round " in (summary.error or "") else "a failure"
    if summary.stopped is None:  # With `account`, the external app sets the number of rounds.
        return "rounds"
    if "did not reach every node" in summary.stopped and "stop.spreading-seconds" in run.config:
        return "stop.spreading-seconds"
    keys = (key for text, key in _KEY_BY_STOP_REASON.items() if summary.stopped.startswith(text))
    return next(keys, None)
