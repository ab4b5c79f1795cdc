"""A Numaflow map function that reads a header of the HTTP request."""

from pynumaflow.mapper import Datum, MapServer, Message, Messages


def handle(keys: list[str], datum: Datum) -> Messages:
    value = f"{datum.value.decode()}, with {datum.headers['X-My-Header']}"
    return Messages(Message(value.encode(), keys=keys))


if __name__ == "__main__":
    MapServer(handle).start()
