"""Prints a topic's keys and values as Confluent's deserializer reads them; with no registry, as
the schema headers alone say."""

import io
import json
import sys

import fastavro
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

brokers, topic, count, registry = sys.argv[1:]
deserialize = registry and AvroDeserializer(SchemaRegistryClient({"url": registry}))


def text(value):
    return value.hex() if isinstance(value, bytes) else str(value)


def read(record, part, data):
    if data is None:
        return None
    if registry:
        return deserialize(data, SerializationContext(topic, part.lower()))
    schema = json.loads(dict(record.headers())[f"{part}RecordSchema"])
    return fastavro.schemaless_reader(io.BytesIO(data), schema)


settings = {"bootstrap.servers": brokers, "group.id": "tests", "enable.auto.commit": False}
consumer = Consumer(settings | {"isolation.level": "read_committed"})
consumer.assign([TopicPartition(topic, 0, 0)])
for record in consumer.consume(int(count), 60):
    both = [read(record, "Key", record.key()), read(record, "Value", record.value())]
    print(json.dumps(both, default=text, ensure_ascii=False, separators=(",", ":")))
