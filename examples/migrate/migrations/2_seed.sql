-- +goose Up
INSERT INTO users SELECT n, 'user' || n || '@example.com' FROM generate_series(1, 50000) n;
