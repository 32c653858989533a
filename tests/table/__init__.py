"""The op table: every module here has a list `ROWS`, and test_op_table.py runs them all."""

import importlib
import pkgutil


def all_rows():
    """Each row with its id, `family-op-number`."""
    for module in pkgutil.iter_modules(__path__):
        if module.name != "row":
            rows = importlib.import_module(f"{__name__}.{module.name}").ROWS
            for number, row in enumerate(rows):
                yield f"{module.name}-{row.name}-{number}", row
