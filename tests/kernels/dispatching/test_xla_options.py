import jax
import jax.numpy as jnp

from modkit import kernels
from modkit.kernels.dispatching import xla_options


def test_the_installed_compiler_knows_every_tuned_option():
    assert kernels.compiler_options() == xla_options.OPTIONS


def test_an_unknown_option_or_value_is_dropped_and_the_rest_kept():
    known = {"xla_cpu_prefer_vector_width": 512}
    unknown = {"xla_cpu_no_such_option": 1, "xla_cpu_scheduler_type": "NO_SUCH_SCHEDULER"}
    assert xla_options.known_options(known | unknown) == known


def test_jit_is_jaxs_own_and_donates():
    double, x = kernels.jit(lambda x: 2 * x, donate_argnums=0), jnp.arange(3.0)
    assert type(double) is type(jax.jit(abs))
    assert double(x).tolist() == [0, 2, 4]
    assert x.is_deleted()


def test_a_checkpoint_in_a_small_loop_compiles():
    """XLA makes one kernel of such a loop, and aborts the process if a barrier is left in it."""

    def repeated(x):
        return jax.lax.scan(jax.checkpoint(lambda x, _: (x * x, None)), x, length=3)[0]

    assert kernels.jit(jax.grad(repeated))(1.0) == 8
