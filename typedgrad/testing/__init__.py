"""Tests of a model, for faults that only values can show."""

from typedgrad.testing.closeness import assert_close
from typedgrad.testing.leaks import assert_causal, assert_independent

__all__ = ["assert_causal", "assert_close", "assert_independent"]
