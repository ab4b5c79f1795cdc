"""Functions on the real SDK, whose first argument is their kind. Each value says what to do."""

import os
import sys
import time
from datetime import datetime, timezone
from pathlib import Path

from pynumaflow import batchmapper, mapper, mapstreamer, sinker, sourcer, sourcetransformer


def is_first_time(value):
    marker = Path(f"seen-{value}")
    return not marker.exists() and marker.write_text("") == 0


def unary(keys, datum):
    value, metadata = datum.value.decode(), datum.user_metadata
    words = value.split()
    tags = [word[1:] for word in words if word.startswith("#")]
    if "crash" in value and is_first_time("crash"):
        os._exit(1)
    if value == "hang" and is_first_time("hang"):
        time.sleep(1000)
    if value == "poison" or Path("down").exists():
        raise ValueError(value)
    if value == "slow":
        time.sleep(0.2)
    if "drop" in value:
        return mapper.Messages(mapper.Message.to_drop())
    if value == "twice":
        return mapper.Messages(mapper.Message(b"one", ["a", "b"]), mapper.Message(b"two"))
    if words[:1] == ["laps"] and int(words[1]) != 0:
        value, tags = f"laps {int(words[1]) - 1}", ["again"]
    if words[:1] == ["route"]:
        metadata["waybill"] = {"topic": words[1].encode(), "partition": words[2].encode()}
        metadata["waybill.headers"] = {"added": b"yes", "own": b"forged", "waybill.txn": b"forged"}
    if value == "origin":
        names = ["topic", "partition", "offset", "messageTimestamp"]
        value = " ".join(datum.system_metadata.value("kafka", name).decode() for name in names)
    if words[:1] == ["env"]:
        value = " ".join([os.environ[name] for name in words[1:]] + sys.argv[2:])
    return mapper.Messages(mapper.Message(value.encode(), keys, tags, metadata))


async def batch(datums):
    responses = batchmapper.BatchResponses()
    for datum in reversed([datum async for datum in datums]):
        message = batchmapper.Message(datum.value + b" batch", datum.keys)
        responses.append(batchmapper.BatchResponse.with_msgs(datum.id, [message]))
    return responses


async def stream(keys, datum):
    for word in datum.value.split():
        yield mapstreamer.Message(word, keys)


def transformer(keys, datum):
    when = datetime.fromtimestamp(1234, timezone.utc)
    return sourcetransformer.Messages(sourcetransformer.Message(datum.value.upper(), when, keys))


def sink(datums):
    role, responses = os.environ["NUMAFLOW_UD_CONTAINER_TYPE"], sinker.Responses()
    for datum in datums:
        value = datum.value.decode().lower()
        if role == "udsink" and (value == "fail" or value == "flaky" and is_first_time(value)):
            responses.append(sinker.Response.as_failure(datum.id, "no"))
        elif role == "udsink" and value == "aside":
            responses.append(sinker.Response.as_fallback(datum.id))
        else:
            print(role, value, int(datum.event_time.timestamp()), datum.headers.get("From"))
            responses.append(sinker.Response.as_success(datum.id))
    return responses


class Source(sourcer.Sourcer):
    """Gives its arguments, and notes in a file which are acknowledged."""

    def __init__(self):
        self.next = len(Path("acked").read_text().split()) if Path("acked").exists() else 0

    async def read_handler(self, datum, output):
        for value in sys.argv[2:][self.next :][: datum.num_records]:
            offset = sourcer.Offset(str(self.next).encode(), 0)
            headers = {"From": "source"}
            await output.put(sourcer.Message(value.encode(), offset, datetime.now(), [], headers))
            self.next += 1

    async def ack_handler(self, ack_request):
        with open("acked", "a") as file:  # noqa: ASYNC230
            file.writelines(f"{offset.offset.decode()}\n" for offset in ack_request.offsets)

    async def nack_handler(self, nack_request):
        self.next = min(int(offset.offset) for offset in nack_request.offsets)

    async def pending_handler(self):
        return sourcer.PendingResponse(len(sys.argv[2:]) - self.next)

    async def active_partitions_handler(self):
        return sourcer.PartitionsResponse([0])


with open("pids", "a") as pids:
    print(os.getpid(), file=pids)
{
    "unary": lambda: mapper.MapServer(unary),
    "batch": lambda: batchmapper.BatchMapAsyncServer(batch),
    "stream": lambda: mapstreamer.MapStreamAsyncServer(stream),
    "transformer": lambda: sourcetransformer.SourceTransformServer(transformer),
    "sink": lambda: sinker.SinkServer(sink),
    "source": lambda: sourcer.SourceAsyncServer(Source()),
}[sys.argv[1]]().start()
