import argparse

import optax
from dataset import KeywordClips
from network import RawWaveNet
from torch.utils.data import DataLoader

import modkit as mk
from modkit.nn import functional as F


def get_args():
    parser = argparse.ArgumentParser(description="Keyword spotting on raw audio")
    parser.add_argument("--data", default="clips")
    parser.add_argument("--num-samples", type=int, default=200)
    parser.add_argument("--width", type=int, default=6)
    parser.add_argument("--stride", type=int, default=4)
    parser.add_argument("--dilations", type=int, nargs="+", default=[1, 2])
    parser.add_argument("-b", "--batch-size", type=int, default=7)
    parser.add_argument("--epochs", type=int, default=1)
    return parser.parse_args()


def criterion(net, wave, word):
    log_probs = net(wave)
    accuracy = (log_probs.argmax(axis=1) == word).mean()
    return F.nll_loss(log_probs, word), {"accuracy": accuracy}


def main():
    args = get_args()
    clips = KeywordClips(args.data, args.num_samples)
    loader = DataLoader(clips, batch_size=args.batch_size, shuffle=True, drop_last=True)
    net = RawWaveNet(len(clips.words), args.width, args.stride, args.dilations)
    history = mk.Trainer(net, optax.adam(1e-2), criterion).fit(loader, epochs=args.epochs)
    print(history)


if __name__ == "__main__":
    main()
