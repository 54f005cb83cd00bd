.. Written by tools/write_docs.py.

- ``Exp``
- ``Neg``
