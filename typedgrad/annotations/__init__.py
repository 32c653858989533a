"""`Variable[...]` at run time, and the guards that hold functions to their annotations."""

from typedgrad.annotations.jaxtyping_support import support_jaxtyping

support_jaxtyping()
