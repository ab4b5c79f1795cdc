name: shop
source:
  mysql:
    url: ${MYSQL_URL}    # mysql://waybill_shop:change-me@localhost/shop
    tables: [orders, stock]
sink:
  kafka:
    brokers: ["${BROKERS:-localhost:9092}"]
    tables:
      orders: {headers: [region], exclude: [card_number]}
