"""The registry of metrics, and the functions of arrays that compute them."""
