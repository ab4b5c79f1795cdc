# Delivers the messages that service.rs sends through the database. First install waybill.send:
#   waybill sql | psql "$DATABASE_URL"
name: shop
source:
  postgres:
    url: ${DATABASE_URL}
    tables: []
    messages: {topics: ["shop.*"]}
sink:
  kafka: {brokers: ["${BROKERS:-localhost:9092}"]}
