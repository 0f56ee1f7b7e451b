"""The scikit-learn interface: thin layers over `Index`."""
