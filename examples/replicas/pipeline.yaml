# Copies a topic exactly once. Start any number of replicas, each with its own id:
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
