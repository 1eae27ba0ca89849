import numpy as np

PAPERS, WORDS, TOPICS, CITATIONS = 30, 19, 4, 70

rng = np.random.default_rng(7)
words = rng.integers(0, 2, (PAPERS, WORDS))
topic = rng.integers(0, TOPICS, (PAPERS, 1))
np.savetxt("papers.txt", np.hstack([words, topic]), fmt="%d")
np.savetxt("cites.txt", rng.integers(0, PAPERS, (CITATIONS, 2)), fmt="%d")
