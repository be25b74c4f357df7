"""Finds the environment that `--env` names. Loading a user's class runs the user's code."""

import os

from fctrain.errors import FctrainError
from fctrain.rollout.classes import environment_of_class
from fctrain.rollout.environment import Environment
from fctrain.tools.sources.python import load_namespace

EnvironmentSource = str | os.PathLike[str] | type

_SHOP = "fctrain.demo.shop:Shop"


def environment_name(env: EnvironmentSource) -> str:
    """Returns what `environment.name` is set to when a program passes `env`, which may be a class."""
    if isinstance(env, type):
        return f"{env.__module__}:{env.__name__}"
    if not isinstance(env, str | os.PathLike):
        raise FctrainError(f"env must be a class or a name such as shop.py:Shop, not a {type(env).__name__} object.")
    return os.fspath(env)


def load_environment(source: EnvironmentSource, *, earlier_descriptions: bool = False) -> Environment:
    """Returns the environment of a class, `FILE.py:Class`, `module:Class`, or a built-in name: `shop` or `bfcl`.

    With `earlier_descriptions`, a class's tools are described as earlier releases described them.
    """
    if isinstance(source, type):
        return environment_of_class(source, source.__name__, earlier_descriptions=earlier_descriptions)
    name = environment_name(source)
    if name == "bfcl":
        from fctrain.rollout.bfcl import bfcl_environment

        return bfcl_environment()
    module, _, class_name = (_SHOP if name == "shop" else name).rpartition(":")
    if not module or not class_name.isidentifier():
        raise FctrainError(f"An environment is FILE.py:Class, module:Class, shop or bfcl; not {name}.")
    namespace = load_namespace(module, "the environment")
    if not isinstance(found := namespace.get(class_name), type):
        classes = [key for key, value in namespace.items() if isinstance(value, type) and hasattr(value, "reset")]
        hint = f" It has {', '.join(classes)}." if classes else ""
        raise FctrainError(f"{module} has no class {class_name}.{hint}")
    return environment_of_class(found, class_name, earlier_descriptions=earlier_descriptions)
