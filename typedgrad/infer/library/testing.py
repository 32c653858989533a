"""`tg.testing` leaves a model as it was."""

from typedgrad.infer.engine.models import HARMLESS

HARMLESS.add("typedgrad.testing")
