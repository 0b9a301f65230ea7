import asyncio

from recbole_rgcf.serving.http.batching import Batcher


def test_concurrent_inputs_share_a_batch_by_key_and_an_error_stays_in_its_batch():
    batches = []

    def divide_values(divisor, values):
        batches.append((divisor, values))
        return [value / divisor for value in values]

    async def submit_values():
        batcher = Batcher(divide_values)
        futures = [batcher.submit(*each) for each in ((2, 4), (0, 1), (2, 6), (2, 8))]
        futures.pop().cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    first, error, second = asyncio.run(submit_values())
    assert (first, second) == (2, 3) and isinstance(error, ZeroDivisionError)
    assert batches == [(2, [4, 6]), (0, [1])]
