"""Loads the extension, and with it OpenMP, so that a forked child starts its threads anew.

Importing scikit-learn sets KMP_INIT_AT_FORK=FALSE, under which a child would wait for ever for its parent's threads.
"""

import importlib
import os

_setting = os.environ.pop("KMP_INIT_AT_FORK", None)
try:
    importlib.import_module("._core", __package__)
finally:
    if _setting is not None:
        os.environ["KMP_INIT_AT_FORK"] = _setting
