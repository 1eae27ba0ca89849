"""Batches from a DataLoader reach modkit's layers with their shapes."""

from tests.shapes.checking import expect

IMPORTS = """
        from PIL import Image
        from torch.utils.data import DataLoader, Dataset, random_split
        from torchvision import datasets, transforms
        from torchvision.transforms import v2
"""


def test_a_torchvision_dataset_through_its_transforms():
    expect(
        IMPORTS
        + """
        steps = transforms.Compose([transforms.Pad(2), transforms.ToTensor()])
        train, _ = random_split(datasets.MNIST("data", transform=steps), [0.9, 0.1])
        for x, y in DataLoader(train, batch_size=64):
            mk.reveal_shape(x)  # reveal: (64, 1, 32, 32) float32
            mk.reveal_shape(y.numpy())  # reveal: (64,) int64
            nn.Linear(784, 10)(x.flatten(1))  # shape: takes 784 features, got 1024
        """
    )


def test_images_of_any_size_get_one_from_a_crop():
    expect(
        IMPORTS
        + """
        class Photos(Dataset):
            def __getitem__(self, index):
                return np.asarray(Image.open(self.paths[index]).convert("RGB").resize((48, 32)))

        steps = v2.Compose([v2.Resize(40), v2.CenterCrop(32), v2.ToImage()])
        x, _ = next(iter(DataLoader(datasets.ImageFolder("data", steps), 8)))
        mk.reveal_shape(x)  # reveal: (8, 3, 32, 32) uint8
        photos = next(iter(DataLoader(Photos(), 8)))
        nn.Conv2d(3, 4, 3)(photos / 255)  # shape: (8, 32, 48, 3)
        """
    )


def test_a_transform_that_cannot_run():
    expect(
        IMPORTS
        + """
        colour = transforms.Normalize([0.5] * 3, [0.5] * 3)
        steps = transforms.Compose([transforms.ToTensor(), colour])
        datasets.CIFAR10("data", transform=steps)[0]
        datasets.MNIST("data", transform=steps)[0]  # shape: got (1, 28, 28)
        next(iter(DataLoader(datasets.MNIST("data"))))  # shape: add ToTensor()
        """
    )


def test_a_batch_of_unknown_size_has_one_symbol():
    expect(
        IMPORTS
        + """
        data = datasets.CIFAR10("data", transform=transforms.ToTensor())
        for x, y in DataLoader(data, batch_sampler=[]):
            mk.reveal_shape(x)  # reveal: (batch, 3, 32, 32)
            nn.CrossEntropyLoss()(x[:, 0, 0], jnp.append(jnp.asarray(y), 0))  # shape: batch+1
        """
    )


def test_a_named_tuple_reaches_the_loss_as_the_loss_takes_it():
    expect("""
        class Pair(NamedTuple):
            x: Array
            y: Array
        def whole(model, batch, scale):
            return model(mk.reveal_shape(batch.x)).sum()  # reveal: (8, 4)
        def by_field(model, x, y):
            return model(mk.reveal_shape(x)).sum()  # reveal: (8, 4)
        for loss in functools.partial(whole, scale=2), by_field:
            trainer = mk.Trainer(nn.Linear(4, 1), optax.sgd(0.1), loss)
            trainer.fit([Pair(jnp.ones((8, 4)), jnp.ones(8))])
    """)
