"""Moves pynumaflow's sockets into the folder above this file, before the function imports them."""

from pathlib import Path

SHARED = "/var/run/numaflow/"

try:
    from pynumaflow import _constants
except ImportError:
    pass
else:
    for name, value in list(vars(_constants).items()):
        if isinstance(value, str) and value.startswith(SHARED):
            setattr(_constants, name, str(Path(__file__).parents[1] / value.removeprefix(SHARED)))
