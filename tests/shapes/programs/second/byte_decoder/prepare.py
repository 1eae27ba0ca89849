from pathlib import Path

Path("corpus.bin").write_bytes(b"Rain on the tin roof, and the kettle starting to sing. " * 6)
