"""The settings under which the tests' expected times and joules were calculated."""

PAPER_CONSTANTS = {"device.name": "phone", "network.radio-states": False}
