name: shop-journal
source:
  file: {path: changes.jsonl, decode: journal}
steps:
  - script: keys.sqd
sink:
  kafka:
    brokers: ["${BROKERS:-localhost:9092}"]
    kcop: {header.jcfs: ENTTYP}
