"""TensorFlow, imported quietly and in half the time."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

__all__ = ["tf"]

#: TensorFlow imports this if it can, and with it all of Keras, Matplotlib and scikit-learn. `tf.keras` loads without.
_KERAS = "keras.src.optimizers"


@contextmanager
def _quick_import() -> Iterator[None]:
    # Notes on processors and absent GPUs would bury our own messages.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with ExitStack() as undo:
        if _KERAS not in sys.modules:
            sys.modules[_KERAS] = None  # type: ignore[assignment]
            undo.callback(sys.modules.pop, _KERAS)
        if gc.isenabled():  # It would search the new modules for garbage again and again.
            gc.disable()
            undo.callback(gc.enable)
        yield


with _quick_import():
    import tensorflow as tf
