-- One transaction over two tables.
BEGIN;
INSERT INTO orders VALUES (7, 'eu', 19.90, '4111111111111111');
UPDATE stock SET quantity = 9 WHERE sku = 'tea';
COMMIT;

DELETE FROM orders WHERE id = 7;
