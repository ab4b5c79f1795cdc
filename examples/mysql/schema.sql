CREATE TABLE orders (
    id int PRIMARY KEY, region char(2) NOT NULL, total decimal(8,2), card_number text
);
CREATE TABLE stock (sku varchar(20) PRIMARY KEY, quantity int NOT NULL);
INSERT INTO stock VALUES ('tea', 10);

CREATE USER waybill_shop IDENTIFIED BY 'change-me';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO waybill_shop;
GRANT SELECT ON shop.* TO waybill_shop;
