"""This file keeps another installed package that is named `tests` from hiding this one."""
