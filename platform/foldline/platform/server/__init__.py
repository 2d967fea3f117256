"""The prediction server: a web page, and a JSON API with its OpenAPI description."""
