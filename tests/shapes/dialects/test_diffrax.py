"""Diffrax's solver. The expected shapes and failures are those of Diffrax 0.7."""

import pytest

from tests.shapes.checking import expect

START = """
import diffrax
y0, ts, solver = jnp.ones(3), jnp.linspace(0, 1, 5), diffrax.Tsit5()
term = diffrax.ODETerm(lambda t, y, args: -y)
"""


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("", "(1, 3)"),
        ("saveat=diffrax.SaveAt(ts=ts)", "(5, 3)"),
        ("saveat=diffrax.SaveAt(ts=[0.2, 0.4], t0=True, t1=True)", "(4, 3)"),
        ("saveat=diffrax.SaveAt(ts=ts, fn=lambda t, y, args: y.sum())", "(5,)"),
        ("saveat=diffrax.SaveAt(steps=True)", "(?, 3)"),
        ("saveat=diffrax.SaveAt(subs=[diffrax.SubSaveAt(t1=True)])", "unknown"),
    ],
)
def test_the_saved_states_are_stacked(options, shape):
    solve = f"diffrax.diffeqsolve(term, solver, 0, 1, 0.1, y0, {options})"
    expect(f"{START}mk.reveal_shape({solve}.ys)  # reveal: {shape}")


@pytest.mark.parametrize(
    ("field", "finding"),
    [
        ("nn.Linear(3, 3)(y)", ""),
        ("jnp.sin(t)", ""),
        ("args @ y", ""),
        ("nn.Linear(4, 3)(y)", "# shape: takes 4 features, got 3"),
        ("nn.Linear(3, 4)(y)", "# shape: broadcasts to (3,)"),
        ("args", "# shape: broadcasts to (3,)"),
    ],
)
def test_the_vector_field_takes_the_state_and_gives_its_slope(field, finding):
    term = f"diffrax.ODETerm(lambda t, y, args: {field})"
    expect(f"{START}diffrax.diffeqsolve({term}, solver, 0, 1, 0.1, y0, jnp.eye(3))  {finding}")


def test_a_state_may_be_a_tree_and_a_diffusion_a_matrix():
    expect("""
        import diffrax
        pair = diffrax.ODETerm(lambda t, y, args: (-y[0], y[0].sum()))
        ys = diffrax.diffeqsolve(pair, diffrax.Euler(), 0, 1, 0.1, (jnp.ones(3), 0.0)).ys
        mk.reveal_shape(ys[1])  # reveal: (1,)
        path = diffrax.UnsafeBrownianPath((2,), jax.random.key(0))
        noise = diffrax.ControlTerm(lambda t, y, args: jnp.ones((3, 2)), path)
        terms = diffrax.MultiTerm(diffrax.ODETerm(lambda t, y, args: jnp.ones(3)), noise)
        diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 1, 0.1, jnp.ones(3))
        diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 1, 0.1, jnp.ones(4))  # shape: to (4,)
    """)


def test_a_batch_of_end_times_is_refused():
    expect(f"{START}diffrax.diffeqsolve(term, solver, 0, ts, 0.1, y0)  # shape: one number each")


@pytest.mark.parametrize(
    ("options", "use", "finding"),
    [
        ("", "ys - jnp.ones((8, 5, 3))", "# shape-suspect: last state, (8, 1, 3)"),
        ("", "ys[:, 0] - jnp.ones((8, 3))", ""),
        ("", "ys[:, -1][:, None] - jnp.ones((8, 5, 3))", ""),
        ("", "ys * jnp.ones((8, 5, 3))", ""),
        ("saveat=diffrax.SaveAt(t1=True)", "ys - jnp.ones((8, 5, 3))", ""),
        ("event=diffrax.Event(diffrax.steady_state_event())", "ys - jnp.ones((8, 5, 3))", ""),
    ],
)
def test_the_last_state_is_not_taken_for_a_trajectory(options, use, finding):
    solve = f"lambda y: diffrax.diffeqsolve(term, solver, 0, 1, 0.1, y, {options}).ys"
    expect(f"{START}ys = jax.vmap({solve})(jnp.ones((8, 3)))\n{use}  {finding}")
