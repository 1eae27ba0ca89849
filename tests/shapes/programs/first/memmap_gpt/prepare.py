import numpy as np
from tokenizers import Tokenizer

text = "The ferry leaves at dawn, and the gulls follow it out past the lighthouse. " * 20
ids = Tokenizer.from_pretrained("distilbert/distilgpt2").encode(text).ids
np.array(ids, dtype=np.uint16).tofile("train.bin")
