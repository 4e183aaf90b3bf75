"""A small fitted example of every estimator, with rows to query it on."""

import inspect
import pkgutil
import warnings
from functools import cache
from importlib import import_module

import numpy as np
from sklearn import clone
from sklearn.exceptions import ConvergenceWarning

import pgmcore
from tests.io.zoo.tables import Y

MODELS = {}
for module in pkgutil.iter_modules(__path__):
    MODELS |= import_module(f"{__name__}.{module.name}").MODELS


@cache
def fitted(name):
    model, X = MODELS[name]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # some are short
        return clone(model).fit(X, Y)


def answers(model, X):
    """The numbers that a user would see."""
    methods = [
        getattr(model, name, None) for name in ("score_samples", "predict_proba", "transform")
    ]
    return np.concatenate(
        [np.ravel(own(X)[:6]) for own in list(filter(None, methods)) or [model.predict]]
    )


def public_estimators():
    names = [own.name for own in pkgutil.iter_modules(pgmcore.__path__) if own.name[0] != "_"]
    modules = [import_module(f"pgmcore.{name}") for name in names]
    classes = [
        (name, getattr(own, name)) for own in modules for name in getattr(own, "__all__", ())
    ]
    return {name for name, kind in classes if hasattr(kind, "fit") and not inspect.isabstract(kind)}
