"""`Variable[...]` at run time, and the guards that hold functions to their annotations."""
