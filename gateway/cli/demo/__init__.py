"""`toolway demo`: the gateway, the example shop, and a stand-in for a model."""
