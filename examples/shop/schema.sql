CREATE TABLE orders (
    id int PRIMARY KEY, region text NOT NULL, total numeric(8,2), card_number text
);
CREATE TABLE stock (sku text PRIMARY KEY, quantity int NOT NULL);
CREATE TABLE clicks (page text);

INSERT INTO stock VALUES ('tea', 10);
