"""The HTTP server. Only `server` and `access` can be imported without the `serve` extra."""
