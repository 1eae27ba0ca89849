import argparse


def get_options():
    p = argparse.ArgumentParser("vit")
    data = p.add_argument_group("data")
    data.add_argument("--img-size", type=int, default=12)
    data.add_argument("--num-classes", type=int, default=6)
    data.add_argument("--batch-size", type=int, default=5)
    model = p.add_argument_group("model")
    model.add_argument("--patch", type=int, default=4)
    model.add_argument("--dim", type=int, default=22)
    model.add_argument("--heads", type=int, default=2)
    p.add_argument("--epochs", type=int, default=1)
    return p.parse_args()
