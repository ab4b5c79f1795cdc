# This pipeline reads nothing until a control message assigns it a topic or partition:
#   waybill run pipeline.yaml --admin 9090
#   waybill control add shop.orders:0:beginning --admin 9090
name: shop-replay
source:
  kafka:
    brokers: ["${BROKERS:-localhost:9092}"]
    control: true
sink:
  kafka:
    brokers: ["${BROKERS:-localhost:9092}"]
    topic: shop.replayed
