"""The helper with other time limits: hurried.py '{"module.NAME": value}' [STEP]."""

import importlib
import json
import os
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[2] / "scripts")

for target, value in json.loads(sys.argv[1]).items():
    module_name, _, name = target.rpartition(".")
    module = importlib.import_module(module_name)
    assert hasattr(module, name), target
    setattr(module, name, value)

sys.exit(importlib.import_module("evalshift_action").main("".join(sys.argv[2:]), os.environ))
