import numpy as np
from torch.utils.data import DataLoader

THINGS = ["kettle", "desk lamp", "rain jacket", "keyboard"]
VERDICTS = ["broke within a week", "is fine for the price", "is the best I have owned"]


def review_loader(tokenizer, cfg):
    rows = [
        {"text": f"This {thing} {verdict}.", "label": label}
        for thing in THINGS
        for label, verdict in enumerate(VERDICTS)
    ]

    def collate(examples):
        encoded = tokenizer(
            [e["text"] for e in examples],
            padding="max_length",
            truncation=True,
            max_length=cfg.max_length,
            return_tensors="np",
        )
        labels = np.array([e["label"] for e in examples])
        return {"ids": encoded["input_ids"], "mask": encoded["attention_mask"], "labels": labels}

    return DataLoader(rows, batch_size=cfg.batch_size, shuffle=True, collate_fn=collate)
