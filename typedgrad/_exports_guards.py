from typedgrad.core.checked import checked
from typedgrad.core.dry_run import dry_run
from typedgrad.nn.summary import summary

__all__ = ["checked", "dry_run", "summary"]
