"""The operations of the API, one module an area. Every `Operation` in this package is served."""
