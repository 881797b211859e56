"""TurboQuant (arXiv 2504.19874): a codec for vectors, and a transformers cache that uses it."""
