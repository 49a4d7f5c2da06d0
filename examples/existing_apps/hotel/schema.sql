CREATE TABLE hotels (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE bookings (hotel_id INTEGER REFERENCES hotels (id), guest TEXT);
INSERT INTO hotels VALUES (1, 'Rheinblick', 'Basel'), (2, 'Seehof', 'Zurich');
