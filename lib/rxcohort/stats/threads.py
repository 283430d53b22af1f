"""Keeps BLAS to one thread. On the small matrices used here more gain nothing, and on a busy machine they cost much."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager:
    return _controller().limit(limits=1, user_api="blas")
