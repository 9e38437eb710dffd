# JAX compiles a step of gradient descent and runs it a hundred times.
# expect: quiet
# env: JAX_PLATFORMS=cuda XLA_PYTHON_CLIENT_PREALLOCATE=false
import jax
import jax.numpy as jnp
import numpy

inputs = jax.device_put(numpy.linspace(0, 1, 4096, dtype="float32"))


def loss(weights):
    return jnp.mean((jnp.tanh(weights[0] * inputs + weights[1]) - inputs) ** 2)


@jax.jit
def step(weights):
    return weights - 0.1 * jax.grad(loss)(weights)


weights = jax.device_put(numpy.zeros(2, dtype="float32"))
for _ in range(100):
    weights = step(weights)
print(numpy.asarray(weights).round(3))
