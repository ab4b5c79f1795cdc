name: shop
source:
  postgres:
    url: ${DATABASE_URL}
    tables: [public.orders, public.stock]
    insert_only: [public.clicks]
sink:
  kafka:
    brokers: ["${BROKERS:-localhost:9092}"]
    kcop: headers.properties
    tables:
      public.orders: {exclude: [card_number]}
