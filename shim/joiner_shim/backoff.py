"""The pause before a watch or a message is tried again."""

import random
import time


def back_off(failures: int) -> None:
    time.sleep(min(0.1 * 2 ** min(failures, 10), 10) * random.uniform(0.5, 1))
