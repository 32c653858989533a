"""The dry run, the ways in which a check leaves no trace, and what `typedgrad check` adds."""
