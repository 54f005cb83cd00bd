"""Loads the supervisor into an interpreter outside the cell, which finds this file on PYTHONPATH.

That interpreter may be of any version, so this file is also valid Python 2.
"""

import sys

if sys.version_info >= (3, 6):
    __import__("_envgrid_startup").import_original_sitecustomize()
