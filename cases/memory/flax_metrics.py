# A Flax loop keeps each step's metrics, which hold the logits. The error surfaces on a later line.
# expect: out-of-memory cause=growth says=jit_train_step
# env: JAX_PLATFORMS=cuda XLA_PYTHON_CLIENT_MEM_FRACTION=.01 XLA_FLAGS=--xla_gpu_autotune_level=0
# timeout: 120s
import jax
import numpy
import optax
from flax import linen
from flax.training.train_state import TrainState

WORDS = 8192


class Model(linen.Module):
    @linen.compact
    def __call__(self, tokens):
        return linen.Dense(WORDS)(linen.gelu(linen.Embed(WORDS, 64)(tokens)))


@jax.jit
def train_step(state, tokens):
    def loss(params):
        logits = state.apply_fn(params, tokens)
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens).mean(), logits

    (value, logits), gradients = jax.value_and_grad(loss, has_aux=True)(state.params)
    return state.apply_gradients(grads=gradients), {"loss": value, "logits": logits}


batches = numpy.random.default_rng(0).integers(WORDS, size=(300, 8, 64))
model = Model()
params = jax.jit(model.init)(jax.random.key(0), batches[0])
state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.sgd(0.1))
history = []
for tokens in batches:
    state, metrics = train_step(state, tokens)  # <- host
    history.append(metrics)
    last = float(metrics["loss"])
