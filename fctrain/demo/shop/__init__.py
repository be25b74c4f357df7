"""The built-in `shop` environment: customer service over orders, in English and Chinese."""

from fctrain.demo.shop.shop import Shop

__all__ = ["Shop"]
