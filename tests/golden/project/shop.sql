CREATE TABLE orders (id TEXT PRIMARY KEY, status TEXT);
INSERT INTO orders VALUES ('A1', 'paid');
