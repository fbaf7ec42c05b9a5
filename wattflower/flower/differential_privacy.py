"""Flower's central differential-privacy wrappers, applied to simulated clients.

A wrapper adds Gaussian noise with a standard deviation of `noise_multiplier * clipping_norm /
num_sampled_clients`. That presumes a mean of clipped updates, none weighted above
`1 / num_sampled_clients`, and no other output that depends on the clients' data.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp.mod import adaptiveclipping_mod
from flwr.serverapp import strategy as flower

from wattflower.errors import InputError
from wattflower.strategy_api.context import Replies, ServerRound

_CLIENT_SIDE_WRAPPERS = (
    flower.DifferentialPrivacyClientSideFixedClipping,
    flower.DifferentialPrivacyClientSideAdaptiveClipping,
)
WRAPPERS = (
    *_CLIENT_SIDE_WRAPPERS,
    flower.DifferentialPrivacyServerSideFixedClipping,
    flower.DifferentialPrivacyServerSideAdaptiveClipping,
)
_MEAN_AGGREGATIONS = {cls.aggregate_train for cls in (flower.FedAvg, *WRAPPERS)}


def validate_aggregation(wrapper: Any, wrapped_strategies: Iterable[flower.Strategy]) -> None:
    """Reject any aggregation but a mean, since it may keep noise-free state such as momentum."""
    for strategy in reversed(list(wrapped_strategies)):
        if wrapper.noise_multiplier and type(strategy).aggregate_train not in _MEAN_AGGREGATIONS:
            raise InputError(
                f"strategy.name: {type(wrapper).__name__} calibrates its noise for a mean of "
                f"clipped updates, which {type(strategy).__name__} does not compute. Wrap a "
                "strategy that keeps FedAvg's aggregate_train, such as FedProx."
            )


def validate_buffers(wrapper: Any, r: ServerRound, replies: Replies) -> None:
    """Reject buffers that depend on the data, since they are averaged outside `wrapper`."""
    differs = (replies.models - r.model).ne(0).any(0)
    for parameter in r.parameters(differs).values():
        parameter.fill_(False)
    for name, entry in r.state_dict(differs).items():
        if entry.any():
            raise InputError(
                f"model.name: the buffer {name} changes in training or is not finite, so "
                f"{type(wrapper).__name__} cannot protect it. Replace BatchNorm with GroupNorm, "
                "or set track_running_stats=False."
            )


def clip_reply(wrappers: Iterable[Any], message: Message, reply: Message) -> Message:
    """Apply the client mod that a client-side wrapper requires."""
    norms = [config.get("clipping_norm") for config in message.content.config_records.values()]
    client_side = [wrapper for wrapper in wrappers if isinstance(wrapper, _CLIENT_SIDE_WRAPPERS)]
    for wrapper in client_side:
        if norms != [wrapper.clipping_norm]:
            raise InputError(
                f"strategy.name: {type(wrapper).__name__} requires that the wrapped strategy "
                f"sends one ConfigRecord, with clipping_norm={wrapper.clipping_norm:g}."
            )
    if client_side:
        # This mod clips as `fixedclipping_mod` does, and also reports `norm_bit`.
        return adaptiveclipping_mod(message, Context(0, 0, {}, RecordDict(), {}), lambda *_: reply)
    if any(norms):
        raise InputError(
            "strategy.name: the strategy sends clipping_norm, which clients apply only under "
            "Flower's DifferentialPrivacyClientSide wrappers. Wrap the strategy in one."
        )
    return reply


@contextmanager
def calibrate_noise(wrappers: Iterable[Any], max_weight: float) -> Iterator[None]:
    """Scale the noise up when missing replies or unequal shards raise one client's weight."""
    multipliers = {wrapper: wrapper.noise_multiplier for wrapper in wrappers}
    for wrapper in multipliers:
        wrapper.noise_multiplier *= max(1, max_weight * wrapper.num_sampled_clients)
    try:
        yield
    finally:
        for wrapper, multiplier in multipliers.items():
            wrapper.noise_multiplier = multiplier
