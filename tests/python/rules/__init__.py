"""Rules for weights, exports, and models as the hub has them."""
