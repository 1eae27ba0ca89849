import os

HEIGHT = int(os.environ.get("IMG_HEIGHT", "12"))
WIDTH = int(os.environ.get("IMG_WIDTH", "20"))
BANDS = int(os.getenv("BANDS", "4"))
CLASSES = int(os.getenv("CLASSES", "3"))
BASE = int(os.getenv("BASE_FILTERS", "7"))
BATCH = int(os.getenv("BATCH_SIZE", "2"))
STEPS = int(os.getenv("STEPS", "2"))
