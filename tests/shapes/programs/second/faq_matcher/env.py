from os import environ


def setting(name, default):
    return type(default)(environ.get(f"FAQ_{name}", default))


TOKENIZER = setting("TOKENIZER", "sentence-transformers/all-MiniLM-L6-v2")
MAX_TOKENS = setting("MAX_TOKENS", 12)
EMBED = setting("EMBED", 16)
FILTERS = setting("FILTERS", 7)
WINDOWS = [int(w) for w in setting("WINDOWS", "2,3,4").split(",")]
OUTPUT = setting("OUTPUT", 10)
BATCH = setting("BATCH", 5)
