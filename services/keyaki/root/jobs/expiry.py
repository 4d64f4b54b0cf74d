"""Deletes job records and results from the object store once they have expired."""

import asyncio
import itertools
import logging

from keyaki.core.errors import KeyakiError
from keyaki.core.store import ObjectStore, now_ms
from keyaki.root.jobs.archive import RECORDS
from keyaki.root.jobs.results import RESULTS

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 60
_PERIOD_SECONDS = 3600
_KEYS_AT_ONCE = 1000


async def expire_forever(store: ObjectStore, job_seconds: int, result_seconds: int) -> None:
    for pause in itertools.chain([_FIRST_PAUSE_SECONDS], itertools.repeat(_PERIOD_SECONDS)):
        await asyncio.sleep(min(pause, job_seconds, result_seconds))
        try:
            await asyncio.to_thread(_delete_older, store, RECORDS, job_seconds)
            await asyncio.to_thread(_delete_older, store, RESULTS, result_seconds)
        except KeyakiError as error:
            log.warning("Expired jobs were not deleted: %s", error)


def _delete_older(store: ObjectStore, prefix: str, seconds: int) -> None:
    cutoff_ms = now_ms() - seconds * 1000
    expired = (found.key for found in store.list(prefix) if found.modified_ms < cutoff_ms)
    while keys := list(itertools.islice(expired, _KEYS_AT_ONCE)):
        store.delete(keys)
