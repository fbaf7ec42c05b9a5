import sys
from importlib import import_module
from pathlib import Path

# Python adds this directory to sys.path, but the package is imported from its parent.
sys.path[0] = str(Path(__file__).resolve().parents[1])
import_module("speed.cli").main()
