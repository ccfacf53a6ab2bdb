"""From any recording to chunks of 16 kHz speech."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16000
BLOCK_SECONDS = 8
WINDOW = 512  # Samples for which speech is judged at once.
type Samples = NDArray[np.float32]
