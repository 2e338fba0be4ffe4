-- What `public` in server.toml says of the series: 1, 0, or NULL if nothing.
ALTER TABLE series_info ADD COLUMN public INTEGER;
