import asyncio
import os
import time

import pytest

from brainc.editor import workers
from brainc.editor.workers import ProcessPool, Unanswered


def test_work_that_fails_dies_overruns_or_is_unwanted_leaves_the_pool_usable(monkeypatch):
    async def session(pool):
        first = await pool.run(os.getpid)
        with pytest.raises(Unanswered, match="ValueError"):
            await pool.run(int, "one")
        assert await pool.run(os.getpid) == first

        unwanted = asyncio.ensure_future(pool.run(time.sleep, 600))
        await asyncio.sleep(0)
        unwanted.cancel()
        assert await pool.run(os.getpid) != first
        with pytest.raises(Unanswered, match="its process ended"):
            await pool.run(os._exit, 1)
        with monkeypatch.context() as patch, pytest.raises(Unanswered, match="takes over"):
            patch.setattr(workers, "SECONDS", 0.01)
            await pool.run(time.sleep, 600)
        assert await pool.run(abs, -2) == 2
        pool.close()

    asyncio.run(session(ProcessPool(1)))
