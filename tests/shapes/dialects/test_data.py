"""Arrays from files, tables and lists, and sizes that depend on the data."""

import numpy as np
import pytest

from tests.shapes.checking import expect
from tests.shapes.dialects.jax_libraries import disagreements


def test_the_shapes_in_numpys_files_are_read_from_their_start(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((5, 3), np.uint8))
    np.savez_compressed(tmp_path / "all.npz", x=np.zeros((4, 2)), names=np.array(["a"]))
    (tmp_path / "table.csv").write_bytes(b"\xef\xbb\xbfa,b,c\r\n1,2,3\r\n4,5,6\r\n")
    (tmp_path / "broken.npz").write_bytes(b"PK")
    expect(f"""
        folder = {str(tmp_path)!r}
        mk.reveal_shape(np.load(folder + "/x.npy"))  # reveal: (5, 3) uint8
        with np.load(f"{{folder}}/all.npz") as arrays:
            mk.reveal_shape(arrays["x"])  # reveal: (4, 2) float64
            mk.reveal_shape(arrays["names"])  # reveal: unknown
        table = np.loadtxt(folder + "/table.csv", delimiter=",", skiprows=1)
        mk.reveal_shape(table)  # reveal: (rows, 3)
        mk.reveal_shape(np.load(folder + "/broken.npz")["x"])  # reveal: unknown
    """)


def test_a_file_that_is_not_there_has_the_shape_that_a_script_beside_it_saves():
    expect(
        'mk.reveal_shape(np.load("sprites.npz")["images"])  # reveal: (9, 4, 4)',
        prepare='np.savez("sprites", images=np.ones((9, 4, 4)))',
    )


def test_an_array_from_a_file_takes_on_what_the_loss_demands():
    expect("""
        model = nn.Sequential(nn.Linear(6, 4), nn.Linear(4, 5))
        trainer = mk.Trainer(model, optax.sgd(0.1), lambda model, x: model(x).sum())
        x = np.load("missing.npy")
        trainer.step(x)
        nn.Linear(7, 1)(x)  # shape: takes 7 features, got 6
    """)


def test_a_list_keeps_a_length_that_depends_on_the_data():
    expect("""
        words = open("text").read().split()
        steps = []
        for word in words:
            steps.append(jnp.ones(3))
        x, ids = jnp.stack(steps, 1), np.array([len(word) for word in words])
        mk.reveal_shape(x + ids)  # reveal: (3, length)
        x + jnp.append(ids, 0)  # shape: shapes that broadcast
        cut = [len(word) for word in words][:8]
        mk.reveal_shape(np.array(cut + [0] * (8 - len(cut))))  # reveal: (8,)
    """)


def test_a_padded_length_cannot_be_a_fixed_size():
    expect("""
        from torch.utils.data import DataLoader
        texts = [[ord(letter) for letter in word] for word in open("text").read().split()]
        def collate(batch):
            pad = nn.utils.rnn.pad_sequence
            return pad(batch, True), pad([text[:16] for text in batch], True)
        ids, cut = next(iter(DataLoader(texts, 4, collate_fn=collate)))
        mk.reveal_shape(ids)  # reveal: (4, longest)
        cut + jnp.ones(16)
        nn.Linear(16, 2)(ids * 1.0)  # shape: takes 16 features, got longest
    """)


def test_the_number_of_classes_cannot_follow_the_batch_size():
    expect("""
        classes = len(set(open("labels").read().split()))
        def loss(model, x, y):
            return (model(x).argmax(0) == y).mean()  # shape-assumes: the batch size == length
        trainer = mk.Trainer(nn.Linear(3, classes), optax.sgd(0.1), loss)
        trainer.step(jnp.ones((8, 3)), jnp.ones(8, int))
    """)


def test_a_table_through_a_pipeline():
    expect("""
        import pandas as pd
        from sklearn.decomposition import PCA
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        table = pd.read_csv("a.csv").dropna()
        mk.reveal_shape(np.asarray(table[["a", "b", "c"]]))  # reveal: (rows, 3)
        mk.reveal_shape(table.pop("y").values)  # reveal: (rows,)
        x = make_pipeline(StandardScaler(), PCA(2)).fit_transform(table)
        mk.reveal_shape(x)  # reveal: (rows, 2)
    """)


def test_a_replay_buffer():
    expect("""
        import collections, random
        memory = collections.deque(maxlen=100)
        while len(memory) < 50:
            memory.append((np.zeros(4), 1.0))
        states, rewards = zip(*random.sample(memory, 8))
        mk.reveal_shape((np.stack(states), np.array(rewards)))  # reveal: [(8, 4) floating, (8,)
    """)


@pytest.mark.parametrize(
    "call",
    [
        "softmax_cross_entropy_with_integer_labels(x, jnp.zeros(5, int))",
        "softmax_cross_entropy(x, jnp.ones((5, 3)))",
        "losses.l2_loss(x, jnp.ones((5, 3)))",
        "huber_loss(x, jnp.ones((5, 3)))",
        "sigmoid_binary_cross_entropy(x, jnp.ones((5, 3)))",
    ],
)
def test_optaxs_losses(call):
    header, shapes = "import jax.numpy as jnp, optax", [(5, 3), (4, 3), (1, 3), (2, 5, 3)]
    assert disagreements(header, f"optax.{call}", shapes) == []
