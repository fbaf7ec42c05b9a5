"""Access networks.

LTE's and WLAN's rates and powers are from Drainakis et al. 2023, sections 3.1 and 3.5. Their radio
states are the default profiles of AT&T's Application Resource Optimizer (2012).
"""

from typing import Annotated, Self

from pydantic import Field, model_validator

from wattflower.config.limits import JoulesPerBit, Rate, Watts
from wattflower.config.options import Options, normalize_key

_Seconds = Annotated[float, Field(ge=0, le=1e9)]
_RADIO_STATE_FIELDS = ("tail_seconds", "tail_watts", "promotion_seconds", "promotion_watts")


class Network(Options):
    up_bytes_per_second: Rate
    """The mean uplink rate of a cell."""
    down_bytes_per_second: Rate
    """The mean downlink rate of a cell."""
    up_floor_bytes_per_second: Rate
    """The minimum rate of an upload."""
    down_floor_bytes_per_second: Rate
    """The minimum rate of a download."""
    rate_spread: Annotated[float, Field(ge=0, le=100)] = 0.2
    """The standard deviation of a rate, as a fraction of its mean."""
    send_watts: Watts
    """The power draw of a client's network interface while sending."""
    receive_watts: Watts
    """The power draw of a client's network interface while receiving."""
    access_up_joules_per_bit: JoulesPerBit
    """The energy of the base station or access point per uplink bit."""
    access_down_joules_per_bit: JoulesPerBit
    """The energy of the base station or access point per downlink bit."""
    radio_states: bool = True
    """Whether promotions and tails are charged. The papers' models have neither."""
    tail_seconds: _Seconds = 0
    """How long a client's radio stays active after a message, unless another one begins."""
    tail_watts: Watts = 0
    """The power draw of a client's radio during the tail."""
    promotion_seconds: _Seconds = 0
    """The delay of a message that finds the client's radio idle."""
    promotion_watts: Watts = 0
    """The power draw of a client's radio during the promotion."""
    tail_joules: Annotated[float, Field(ge=0, le=1e6)] = 0
    """A fixed energy that a client's network interface consumes for each message."""
    latency_seconds: _Seconds = 0
    """The latency of each message."""
    wait_seconds: Annotated[float, Field(gt=0, le=1e9)] = 1
    """The polling interval while no client is online."""
    through_core: bool = True
    """Whether traffic passes through the base station or access point and the core network."""

    @property
    def has_radio_states(self) -> bool:
        return self.radio_states and bool(self.tail_seconds or self.promotion_seconds)

    @property
    def isolated_message_joules(self) -> float:
        """The energy of one promotion and one full tail."""
        promotion_joules = self.promotion_seconds * self.promotion_watts
        return self.radio_states * (promotion_joules + self.tail_seconds * self.tail_watts)

    @model_validator(mode="after")
    def _validate_radio_states(self) -> Self:
        for name in () if self.radio_states else _RADIO_STATE_FIELDS:
            if getattr(self, name) not in (0, type(self).model_fields[name].default):
                raise ValueError(
                    f"{normalize_key(name)} has no effect while radio-states is false. "
                    "Set network.radio-states=true"
                )
        return self


LTE = Network.create_preset(
    "2.5 GHz LTE. The base station dominates the energy per bit.",
    up_bytes_per_second=5.9e6,
    down_bytes_per_second=7.73e6,
    up_floor_bytes_per_second=0.24e6,
    down_floor_bytes_per_second=0.22e6,
    send_watts=2.2,
    receive_watts=1.5,
    access_up_joules_per_bit=19e-6,
    access_down_joules_per_bit=76.2e-6,
    tail_seconds=10.12,
    tail_watts=1.06,
    promotion_seconds=0.26,
    promotion_watts=1.21,
    wait_seconds=60,
)
#: Derived from the measurements of Narayanan et al., SIGCOMM 2021. The rates are the highest at
#: which they measured low-band power. The powers are the phone's less its idle 1.74 W. The
#: promotion is 0.32 s at 1.24 W, then a switch from 4G of 1.70 s at 1.47 W.
FIVE_G = LTE.create_preset(
    "Non-standalone low-band 5G. The base station and the minimum rates are assumed to be LTE's.",
    up_bytes_per_second=5.125e6,
    down_bytes_per_second=12.5e6,
    send_watts=2.78,
    receive_watts=2.52,
    tail_seconds=10.6,
    tail_watts=1.13,
    promotion_seconds=2.02,
    promotion_watts=1.43,
)
WLAN = Network.create_preset(
    "IEEE 802.11g, through an access point.",
    up_bytes_per_second=2.25e6,
    down_bytes_per_second=2.38e6,
    up_floor_bytes_per_second=0.03e6,
    down_floor_bytes_per_second=0.03e6,
    send_watts=0.75,
    receive_watts=0.25,
    access_up_joules_per_bit=128e-9,
    access_down_joules_per_bit=128e-9,
    tail_seconds=0.25,
    tail_watts=0.403,
)
DIRECT = WLAN.create_preset("Device-to-device WLAN, with no access point.", through_core=False)

BUILT_IN = {"lte": LTE, "5g": FIVE_G, "wlan": WLAN, "direct": DIRECT}
