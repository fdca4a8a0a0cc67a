import asyncio

from workerpool.controller.repeated_writes import FREE_REPEATS, RepeatedWrites
from workerpool.kube import limiter
from workerpool.kube.backoff import Backoff
from workerpool.kube.client import ApiError


def test_delays_double_up_to_a_limit_and_yield_to_retry_after():
    backoff = Backoff(first_delay=4)
    assert [backoff.after() for _ in range(5)] == [4, 8, 16, 30, 30]
    assert backoff.after(ApiError(429, "wait", retry_after=90)) == 90
    backoff.reset()
    assert backoff.after(ApiError(429, "wait", retry_after=1)) == 4


def test_only_the_write_that_keeps_coming_back_is_delayed():
    repeats = RepeatedWrites()
    assert [repeats.delay_after("a") for _ in range(FREE_REPEATS + 2)] == [0] * (FREE_REPEATS - 1) + [1, 2, 4]
    assert repeats.delay_after("b") == 0


def test_a_slow_caller_frees_its_place_once(monkeypatch):
    async def admitted_of_three(gate):
        inside = []

        async def hang():
            async with gate.admit():
                inside.append(True)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(hang()) for _ in range(3)]
        for _ in range(50):
            await asyncio.sleep(0)
        admitted = len(inside)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return admitted

    async def main():
        gate = limiter.Limiter(1)
        monkeypatch.setattr(limiter, "SLOW_SECONDS", 0)
        assert await admitted_of_three(gate) == 3
        monkeypatch.setattr(limiter, "SLOW_SECONDS", 60)
        assert await admitted_of_three(gate) == 1

    asyncio.run(main())
