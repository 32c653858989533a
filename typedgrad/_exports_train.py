from typedgrad import io, train
from typedgrad.io.checkpoints import load, save
from typedgrad.train.anomaly import AnomalyError, detect_anomaly
from typedgrad.train.pictures import show

__all__ = ["AnomalyError", "detect_anomaly", "io", "load", "save", "show", "train"]
