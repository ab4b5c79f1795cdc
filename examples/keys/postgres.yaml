name: shop
source:
  postgres:
    url: ${DATABASE_URL}
    tables: ["hr.*"]
steps:
  - script: keys.sqd
sink:
  kafka:
    brokers: ["${BROKERS:-localhost:9092}"]
    kcop: {header.jcfs: ENTTYP}
