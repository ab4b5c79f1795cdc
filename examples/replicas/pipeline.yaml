# Copies a topic, each record once. Start any number of these, each with an id of its own:
#   waybill run pipeline.yaml --instance a
name: shop-copy
source:
  kafka:
    brokers: ["${BROKERS:-localhost:9092}"]
    topics: [shop.orders]
    start: beginning
sink:
  kafka:
    brokers: ["${BROKERS:-localhost:9092}"]
    topic: shop.orders-copy
    partitions: 4
