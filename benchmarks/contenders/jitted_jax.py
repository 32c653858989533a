"""JAX with the whole step under `jax.jit`, and its parameters donated."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks import workloads
from benchmarks.models import MODELS
from benchmarks.registry import Step, enter


def _loss(layers: Any, x: Any, labels: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    logits = jax.nn.log_softmax(x @ layers[-1][0] + layers[-1][1])
    return -jnp.take_along_axis(logits, labels[:, None], axis=1).mean()


@functools.partial(jax.jit, donate_argnums=0)
def _step(layers: Any, x: Any, labels: Any) -> Any:
    loss, grads = jax.value_and_grad(_loss)(layers, x, labels)
    return jax.tree.map(lambda value, grad: value - 0.01 * grad, layers, grads), loss


@enter("JAX", "mlp")
def mlp() -> Step:
    return _training("", (784, 512, 512, 10), *workloads.batch("mlp"))


@enter("JAX", "small-mlp", name="small-mlp")
@enter("JAX", "other/small-mlp", name="other/small-mlp")
def small_mlp(name: str) -> Step:
    batch, width = MODELS[name].sizes
    x, labels = workloads.normal("x", (batch, width)), workloads.whole_numbers(10, batch)
    return _training("net.", (width, width, width, 10), x, labels)


def _training(prefix: str, sizes: tuple[int, ...], *batch: Any) -> Step:
    layers = [
        (
            jnp.array(workloads.weight(f"{prefix}{key}.weight", shape).T),
            jnp.array(workloads.weight(f"{prefix}{key}.bias", shape[:1])),
        )
        for key, shape in zip((0, 2, 4), zip(sizes[1:], sizes, strict=False), strict=True)
    ]
    x, labels = map(jnp.array, batch)

    def run() -> float:
        nonlocal layers
        layers, loss = jax.block_until_ready(_step(layers, x, labels))
        return float(loss)

    return run
