"""Imports pyJoules without its warning about pynvml, which adds a handler to the root logger."""

import logging

__all__ = ["RaplDevice"]

_root, _handler, _filter = logging.getLogger(), logging.NullHandler(), logging.Filter("nothing")
_root.addHandler(_handler)
_root.addFilter(_filter)
try:
    from pyJoules.device.rapl_device import RaplDevice
finally:
    _root.removeHandler(_handler)
    _root.removeFilter(_filter)
