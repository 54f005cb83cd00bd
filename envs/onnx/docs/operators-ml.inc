.. Written by tools/write_docs.py.

- ``ml.Binarize``
