"""The HTTP API of `adsight serve`, and its page."""
